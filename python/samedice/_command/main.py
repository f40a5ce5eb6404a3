"""Parses the command line, and turns errors into messages and exit codes."""

import argparse
import json
import sys
from collections.abc import Sequence

import samedice as sd
from samedice._command import diff, identify, mask

_EXIT_CODES = """exit codes:
  0    done; for identify, a profile matches; for diff, the runs agree
  1    identify found no match, or diff a difference
  2    bad arguments, or a file that cannot be used
  130  interrupted
"""


def _info(arguments: argparse.Namespace) -> int:
    profiles = {name: sd.Profile(name) for name in sd.Profile.names()}
    if arguments.json:
        print(json.dumps({**sd.info(), "profiles": list(profiles)}))
        return 0
    for key, value in sd.info().items():
        print(f"{key}: {value}")
    print("profiles:")
    for name, profile in profiles.items():
        grid = f"{profile.sm_count:3} multiprocessors of {profile.threads_per_sm} threads"
        others = {"portable": "the same everywhere", "ascend": "inferred; unchecked on that NPU"}
        print(f"  {name:16}{others.get(profile.family, grid)}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samedice",
        description="Write and identify the random numbers of GPUs, and compare recorded runs.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"samedice {sd.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_arguments, run in (
        ("info", "describe this build and list the profiles", None, _info),
        ("mask", "write an expected mask or values as .npy", mask.add_arguments, mask.run),
        ("identify", "find a dump's profiles and offset", identify.add_arguments, identify.run),
        ("diff", "find the first module where two recordings part", diff.add_arguments, diff.run),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            epilog=_EXIT_CODES,
            formatter_class=parser.formatter_class,
        )
        if add_arguments is not None:
            add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, MemoryError, ImportError) as error:
        message = str(error) or "out of memory"
    except KeyboardInterrupt:
        return 130
    print(f"samedice {arguments.command}: error: {message}", file=sys.stderr)
    return 2
