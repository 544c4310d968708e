"""`cbgym serve` against an empty FastAPI route that parses the same body, both on loopback."""

import asyncio
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from fastapi import FastAPI
from pydantic import BaseModel

HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 600
ROUND_COUNT = 4  # the two servers alternate, so that other load affects both


class Body(BaseModel):
    context: dict
    actions: dict


empty_app = FastAPI()


@empty_app.post("/v1/decisions")
async def ignore_body(body: Body):
    return {}


@contextmanager
def start_server(*arguments: str) -> Iterator[tuple[int, int]]:
    """Run a Python module, and yield its process id and its port."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", *arguments, f"--host={HOST}", f"--port={port}"]
    environment = os.environ | {"CBGYM_API_KEY": ""}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as process:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{arguments[0]} did not start")
                time.sleep(0.1)
            yield process.pid, port
        finally:
            process.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


async def send_requests(port: int, requests: list[bytes], client_count: int, seconds: float) -> int:
    """Each client sends a request as soon as its last is answered. Return their total number."""
    deadline = time.monotonic() + seconds

    async def run_client() -> int:
        reader, writer = await asyncio.open_connection(HOST, port)
        count, cycle = 0, itertools.cycle(requests)
        while time.monotonic() < deadline:
            writer.write(next(cycle))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(head + body)
            count += 1
        writer.close()
        return count

    return sum(await asyncio.gather(*(run_client() for _ in range(client_count))))


def read_cpu_seconds(process_id: int) -> float:
    fields = Path(f"/proc/{process_id}/stat").read_text(encoding="ascii").rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # user and system


def measure_http(
    locate_service: Callable[[], AbstractContextManager[tuple[str, str]]],
    users: list[dict],
    articles: dict,
    seconds: float,
) -> Iterator[list[object]]:
    head = f"POST /v1/decisions HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    bodies = [json.dumps({"context": user, "actions": articles}) for user in users]
    requests = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]
    with (
        locate_service() as (path, name),
        start_server("uvicorn", f"{__name__}:empty_app", "--no-access-log") as empty,
        start_server("cb_agents", "serve", path, f"--name={name}", "--reward-timeout=0.2") as full,
    ):
        asyncio.run(send_requests(full[1], requests, 64, seconds))  # a warm-up
        for client_count in 1, 8, 64:
            counts, cpu_seconds = [0, 0], [0.0, 0.0]
            for index, (process_id, port) in [*enumerate((empty, full))] * ROUND_COUNT:
                start = read_cpu_seconds(process_id)
                load = send_requests(port, requests, client_count, seconds / ROUND_COUNT)
                counts[index] += asyncio.run(load)
                time.sleep(0.3)  # the last decisions are learned, and their cost is counted
                cpu_seconds[index] += read_cpu_seconds(process_id) - start
            ratio = counts[1] / counts[0]
            rates = [round(count / seconds) for count in counts]
            yield [client_count, *rates, ratio, ratio * cpu_seconds[0] / cpu_seconds[1]]
