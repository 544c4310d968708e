"""Serve an agent over HTTP, with a dashboard at /.

examples:
  cbgym serve decisions.db --agent auto --port 8000
  cbgym serve decisions.db --actions email push sms --reward-timeout 3600 --holdout 0.1
  cbgym serve postgresql://app@db/bandits --name homepage --slate-size 3 --workers 4
  cbgym serve decisions.db --agent policy.npz --deploy
"""

import dataclasses
import gc
import json
import logging
import os
import signal
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import cb_agents
from cb_agents.algorithms.registry import get_constructor
from cb_agents.cli.options import parse_agent
from cb_agents.cli.plugins import load_plugins
from cb_core.parameters import get_signature_parameters
from cb_core.validation import validate_number_in_range, validate_positive_integer

if TYPE_CHECKING:
    from fastapi import FastAPI

    from cb_agents.serving import DecisionService
    from cb_agents.serving.action_kinds import ServedAgent
    from cb_agents.serving.http.access import AccessPolicy

ARGUMENTS_VARIABLE = "CBGYM_SERVE_ARGUMENTS"  # passes the command's options to its workers
AGENT_OPTIONS = "agent", "actions", "n_actions", "slate_size", "action_range", "reward_range"
DEFAULT_MAX_BODY_BYTES = 2**22
SHUTDOWN_TIMEOUT_SECONDS = 20  # for the requests in progress
WORKER_PING_TIMEOUT_SECONDS = 120  # a worker that is importing or compiling may be slow to answer
COLLECTION_THRESHOLD = 20_000  # new objects; more than the requests in progress usually hold
THREAD_SWITCH_SECONDS = 0.0005  # Python's default lets a background thread delay a request by 5 ms


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a SQLite file, or a postgresql:// URL")
    parser.add_argument("--name", default="default", help="of the service, if STORE has several")

    add = parser.add_argument_group("agent (leave these out to resume the stored one)").add_argument
    add("--agent", help="NAME[:SETTING=VALUE,...], or a saved agent or policy (default: auto)")
    add("--actions", nargs="+", metavar="LABEL", help="fixed actions, in place of candidates")
    add("--n-actions", type=int, metavar="N", help="fixed actions that have no labels")
    add("--slate-size", type=int, metavar="N", help="choose slates of N actions")
    bounds = {"type": float, "nargs": 2, "metavar": ("LOW", "HIGH")}
    add("--action-range", help="choose a number in this range", **bounds)  # type: ignore[arg-type]
    add("--reward-range", help="of the rewards that are accepted", **bounds)  # type: ignore[arg-type]
    add("--deploy", action="store_true", help="replace the agent of running workers, and exit")

    add = parser.add_argument_group("settings (an omitted one keeps its stored value)").add_argument
    add("--reward-timeout", type=float, metavar="SECONDS", help="until a decision settles (600)")
    add("--default-reward", type=float, metavar="REWARD", help="if none is reported (0)")
    add("--reward-aggregation", metavar="HOW", help="first, last, sum or max (first)")
    add("--exploration-floor", type=float, metavar="SHARE", help="of uniform choices (0.05)")
    add("--holdout", type=float, metavar="SHARE", help="of subjects that get the baseline (0)")
    add("--retention", type=float, metavar="SECONDS", help="until a decision is deleted (inf)")
    add("--checkpoint-interval", type=int, metavar="N", help="decisions between saves (10000)")

    add = parser.add_argument_group("server").add_argument
    add("--host", default="127.0.0.1", help="any but a loopback address needs CBGYM_API_KEY")
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    add("--workers", type=int, default=1, metavar="N", help="processes (default: %(default)s)")
    add("--allow-host", nargs="+", default=[], metavar="NAME", help="a proxy's Host, on loopback")
    add("--max-body-bytes", type=int, default=DEFAULT_MAX_BODY_BYTES, metavar="N", help="(4 MiB)")
    add("--no-fsync", action="store_true", help="let SQLite lose some seconds in a power cut")


def run_command(args: Namespace) -> None:
    if args.deploy:
        return deploy_agent(args)
    try:
        import uvicorn

        from cb_agents.serving.http.metrics import MULTIPROCESS_VARIABLE
    except ImportError as error:
        raise ImportError("cbgym serve needs the extra 'serve': pip install '.[serve]'") from error
    create_access_policy(args)
    validate_number_in_range("--port", args.port, 0, 2**16 - 1)
    validate_positive_integer("--workers", args.workers)
    with prepare_store(args) as service:  # so that errors end the command, and not each worker
        print(f"Starting {service!r}", flush=True)
    options = {name: value for name, value in vars(args).items() if not callable(value)}
    os.environ[ARGUMENTS_VARIABLE] = json.dumps(options)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it stops
    with tempfile.TemporaryDirectory(prefix="cbgym-metrics-") as directory:
        if args.workers > 1:
            os.environ[MULTIPROCESS_VARIABLE] = directory
        uvicorn.run(
            f"{__name__}:{create_worker_app.__name__}",
            factory=True,
            host=args.host,
            port=args.port,
            workers=args.workers,
            ws="none",
            access_log=False,  # paths hold subject ids
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            timeout_worker_healthcheck=WORKER_PING_TIMEOUT_SECONDS,
        )


def create_worker_app() -> "FastAPI":
    """Open the store and compile the agent. Only then does the worker accept connections."""
    from cb_agents.serving.http.app import create_app

    logging.basicConfig(format="%(levelname)s: %(message)s")
    args = Namespace(**json.loads(os.environ[ARGUMENTS_VARIABLE]))
    load_plugins()
    service = cb_agents.DecisionService(None, args.store, name=args.name, fsync=not args.no_fsync)
    service.worker.compile_agent()
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    app = create_app(service, create_access_policy(args))
    gc.collect()
    gc.freeze()  # later collections then skip the compiler's many objects
    gc.set_threshold(COLLECTION_THRESHOLD)
    return app


def create_access_policy(args: Namespace) -> "AccessPolicy":
    from cb_agents.serving.http.access import API_KEY_VARIABLE, AccessPolicy

    max_body_bytes = validate_positive_integer("--max-body-bytes", args.max_body_bytes)
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    return AccessPolicy(args.host, api_key, max_body_bytes, args.allow_host)


def prepare_store(args: Namespace) -> "DecisionService":
    """Open the service with the command's settings, and create it if it does not exist."""
    from cb_agents.serving.storage.opening import MissingServiceError

    if all(getattr(args, option) is None for option in AGENT_OPTIONS):
        try:
            return open_service(None, args)
        except (FileNotFoundError, MissingServiceError):
            pass
    return open_service(create_agent(args), args)


def deploy_agent(args: Namespace) -> None:
    if args.agent is None:
        raise ValueError("--deploy needs --agent, the agent to deploy")
    agent = create_agent(args)
    with open_service(None, args) as service:
        service.deploy(agent)
        print(f"Deployed {service!r}")


def open_service(agent: "ServedAgent | None", args: Namespace) -> "DecisionService":
    from cb_agents.serving.settings import Settings

    settings = {field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)}
    return cb_agents.DecisionService(agent, args.store, name=args.name, **settings)


def create_agent(args: Namespace) -> "ServedAgent":
    given = [f"--{name.replace('_', '-')}" for name in AGENT_OPTIONS if getattr(args, name)]
    if args.agent and (Path(args.agent).is_file() or args.agent.endswith(".npz")):
        if given != ["--agent"]:
            raise ValueError(f"{given[1]} cannot change the saved agent {args.agent}; leave it out")
        return cb_agents.load(args.agent)
    name, settings = parse_agent(args.agent or "auto")
    if args.reward_range:
        settings["reward_range"] = tuple(args.reward_range)
    if args.action_range:
        if name != "auto" or set(given) & {"--actions", "--n-actions", "--slate-size"}:
            raise ValueError(
                "--action-range has its own agent; leave out the other agents' options"
            )
        return cb_agents.ContinuousAgent(*args.action_range, **settings)
    if args.actions or args.n_actions is not None:
        settings["n_actions"] = len(args.actions) if args.n_actions is None else args.n_actions
    constructor = get_constructor(name)
    if "policies" in get_signature_parameters(constructor):
        raise ValueError(f"{name} needs a policy class; build and save it, and pass the file")
    agent = constructor(**settings)
    if args.actions:
        agent.set_labels(args.actions)
    if args.slate_size is None:
        return agent
    return cb_agents.SlateAgent(args.slate_size, agent=agent, seed=agent.seed)
