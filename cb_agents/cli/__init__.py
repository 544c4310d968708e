"""The `cbgym` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from cb_agents.cli import compare, demo, estimate, listing, precompile, score, serve
from cb_agents.cli.plugins import load_plugins

COMMANDS = {
    "demo": demo,
    "list": listing,
    "compare": compare,
    "estimate": estimate,
    "score": score,
    "serve": serve,
    "precompile": precompile,
}
EXIT_INTERRUPTED = 130


class CommandParser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cbgym: error: {message} (see {self.prog} --help)\n")


def create_parser() -> CommandParser:
    parser = CommandParser(
        prog="cbgym", description="Compare contextual-bandit agents and policies."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary, _, examples = str(module.__doc__).partition("\n\n")
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console can encode η
    args = create_parser().parse_args(arguments)
    try:
        load_plugins()
        args.run_command(args)
    except (ValueError, TypeError, OSError, ImportError) as error:
        print("cbgym: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0
