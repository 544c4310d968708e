"""Group commit for an event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from cb_agents.serving.group_commit import MAX_BATCH_SIZE
from cb_agents.serving.storage.calls import Call


class AsyncCommitter:
    """Hands each batch, and not each request, to a thread that waits for the store."""

    def __init__(self, commit_calls: Callable[[Sequence[Call]], None]) -> None:
        self._commit_calls = commit_calls
        self._executor = ThreadPoolExecutor(1, "cbgym-commit")
        self._queue: list[tuple[Call, asyncio.Future[None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def commit(self, call: Call) -> None:
        """Return once `call` is stored, or raise the error of its batch."""
        self._queue.append((call, future := asyncio.get_running_loop().create_future()))
        self._task = self._task or asyncio.create_task(self._commit_queue())
        await future

    async def _commit_queue(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:MAX_BATCH_SIZE], self._queue[MAX_BATCH_SIZE:]
            calls, failure = [call for call, _ in batch], None
            try:
                await asyncio.wrap_future(self._executor.submit(self._commit_calls, calls))
            except Exception as error:
                failure = error
            for _, future in batch:
                if future.cancelled():
                    continue
                if failure is None:
                    future.set_result(None)
                else:
                    future.set_exception(failure)
        self._task = None
