"""`samedice diff`: finds the first module at which two recordings part."""

import argparse
import json
from pathlib import Path

from samedice._diff import judge, recording


def _renaming(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form OLD=NEW")
    return old, new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("reference", type=Path, help="the run that is trusted, from st.record")
    add("other", type=Path, help="the run to compare with it, from st.record")
    add("--html", type=Path, metavar="FILE", help="also write the report as one page")
    renamed = "a module's name in the reference and in the other run; may repeat"
    add("--name", type=_renaming, action="append", default=[], metavar="OLD=NEW", help=renamed)


def run(arguments: argparse.Namespace) -> int:
    """Compare, print the report, and return 0 if rounding explains everything."""
    paths, page = (arguments.reference, arguments.other), arguments.html
    if page and page.exists() and any(page.samefile(each) for each in paths):
        raise ValueError(f"--html is {page}; it must not be one of the recordings")
    with recording.opened(paths[0]) as reference, recording.opened(paths[1]) as other:
        report = judge.diff(reference, other, dict(arguments.name))
    if page:
        report.save(page)
    print(json.dumps(report.as_dict()) if arguments.json else report)
    return 0 if report.first is None else 1
