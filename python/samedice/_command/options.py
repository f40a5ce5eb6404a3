"""Kinds of command-line value."""

import argparse
import math
import re

from samedice._arrays import FLOAT_NAMES
from samedice._profile import Profile

_DTYPES = (*FLOAT_NAMES, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


def integer(text: str) -> int:
    """Read a decimal or 0x number."""
    return int(text, 16 if "x" in text.lower() else 10)


def sizes(text: str) -> tuple[int, ...]:
    """Read "4,64", "4x64" or "(4, 64)". "1,000" is refused, since it would be two sizes."""
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip("()[], "))
    if not all(re.fullmatch("0|[1-9][0-9]*", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes like 4,64")
    result = tuple(int(part) for part in parts)
    if math.prod(max(size, 1) for size in result) >= 1 << 60:
        raise argparse.ArgumentTypeError(f"{text!r} is too large; it must be below 2^60 elements")
    return result


def dtype(text: str) -> str:
    """Read "bfloat16", "bf16" or "torch.bfloat16". Not "float": NumPy's is not PyTorch's."""
    name = re.sub(r"^(b?)fp?(?=\d)", r"\1float", text.lower().removeprefix("torch."))
    if name not in _DTYPES:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(_DTYPES)}")
    return name


def profile(text: str) -> str:
    """Return a profile's name. A listed one is kept, though h200's canonical form is h100."""
    try:
        return text.lower() if text.lower() in Profile.names() else Profile(text).name
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("profile: ")) from None
