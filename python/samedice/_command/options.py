"""Kinds of command-line value."""

import argparse
import re


def integer(text: str) -> int:
    """Read a decimal or 0x number."""
    return int(text, 16 if "x" in text.lower() else 10)


def sizes(text: str) -> tuple[int, ...]:
    """Read "4,64", "4x64" or "(4, 64)"."""
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip("()[], "))
    if not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes like 4,64")
    return tuple(int(part) for part in parts)
