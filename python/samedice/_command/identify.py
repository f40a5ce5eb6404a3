"""`samedice identify`: names the profiles and the offset that produce a dumped dropout."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from samedice import _arguments
from samedice._command import dumps, options
from samedice._command.observation import Observation, observe
from samedice._command.progress import ProgressBar
from samedice._command.search import Fit, Search, candidates
from samedice._profile import Profile

_MOST_LINES = 10
Order = tuple[int, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("dump", type=Path, help="an output or a mask: .npy, .npz, .pt, safetensors or packed bits")
    add("-p", "--p", type=float, required=True, help="the probability of dropping")
    add("--seed", type=options.integer, required=True)
    add("--input", type=Path, help="dropout's input; elements that were zero already are left out")
    add("--key", help="which tensor of the dump, if it holds several")
    add("--input-key", help="which tensor of --input, if it holds several")
    add("--packed", action="store_true", help="the dump has one bit an element, lowest bit first")
    add("--shape", type=options.sizes, help="the tensor's shape, for packed bits")
    add("--profile", action="append", help="search this one, not all named ones; may be repeated")
    add("--offsets", type=options.integer, default=100_000, help="how many to try; default: 100000")
    add("--first-offset", type=options.integer, default=0, help="where to start; default: 0")


def _orders(seen: Observation) -> list[Order]:
    """Return row-major order and, if it differs, the dump's order in memory, which GPUs follow."""
    axes = tuple(range(seen.kept.ndim))
    if seen.kept.flags.c_contiguous:
        return [axes]
    return [axes, tuple(sorted(axes, key=lambda axis: -abs(seen.kept.strides[axis])))]


def _lines(fits: list[tuple[Fit, Order]], names: list[str]) -> list[dict[str, Any]]:
    """Return one entry for each offset and kernel, with all of its profiles."""
    merged: dict[tuple[int, str, bool], set[str]] = {}
    for fit, order in fits:
        for each in fit.candidates:
            key = (fit.offset, each.kernel, order != tuple(sorted(order)))
            merged.setdefault(key, set()).add(each.name)
    return [
        {
            "offset": offset,
            "profiles": [name for name in names if name in found],
            "kernel": kernel,
            "memory_order": permuted,
        }
        for (offset, kernel, permuted), found in sorted(merged.items())
    ]


def _difference(seen: Observation, search: Search, fit: Fit, order: Order) -> dict[str, Any]:
    shape = seen.kept.transpose(order).shape
    differing = search.differing(fit).reshape(shape).transpose(np.argsort(order))
    first = int(differing.argmax())
    index = np.unravel_index(first, seen.kept.shape)
    return {
        "differences": fit.differences,
        "first_difference": first,
        "index": [int(each) for each in index],
        "kept_in_dump": bool(seen.kept[index]),
        "only_extra_zeros": not seen.kept[differing].any(),
    }


def _print_lines(lines: list[dict[str, Any]]) -> None:
    for line in lines[:_MOST_LINES]:
        print(f"offset {line['offset']}: {', '.join(line['profiles'])}")
        if line["kernel"]:
            print(f"  {line['kernel']}{'; in memory order' if line['memory_order'] else ''}")
    if len(lines) > _MOST_LINES:
        print(f"and {len(lines) - _MOST_LINES} more, which --json lists")


def _advice(result: dict[str, Any], arguments: argparse.Namespace) -> str | None:
    nearest, p, dropped = result["nearest"], arguments.p, result["dropped_share"]
    zeros = " If the input had zeros, pass --input." if arguments.input is None else ""
    if abs(dropped - p) > 5 * (p * (1 - p) / result["compared"]) ** 0.5:
        return f"The dump drops {dropped:.3f} of its elements, but p is {p}.{zeros * (dropped > p)}"
    if nearest["only_extra_zeros"]:
        return f"Every difference is a zero in the dump.{zeros}"
    by_chance = (p * (1 - dropped) + dropped * (1 - p)) * result["compared"]
    if nearest["differences"] > by_chance - 6 * by_chance**0.5:
        return "That is no nearer than chance. Check the seed, or search more with --offsets."
    return None


def _report(result: dict[str, Any], arguments: argparse.Namespace) -> None:
    if result["matches"]:
        print(f"All {result['compared']} compared elements match:")
        _print_lines(result["matches"])
        if len({line["offset"] for line in result["matches"]}) > 1:
            print("Several offsets fit, some of them by chance. A larger tensor tells them apart.")
        return
    nearest = result["nearest"]
    print("No profile matches. The nearest:")
    _print_lines([nearest])
    print(
        f"It first differs at element {nearest['first_difference']} (index {nearest['index']}), "
        f"which the dump {'keeps' if nearest['kept_in_dump'] else 'drops'}; "
        f"{nearest['differences']} of {result['compared']} compared elements differ."
    )
    if advice := _advice(result, arguments):
        print(advice)


def run(arguments: argparse.Namespace) -> int:
    """Search, print the result, and return 0 if anything matches."""
    p = arguments.p
    if not 0 < p < 1:
        raise ValueError(f"--p is {p}; it must be above 0 and below 1, or all masks are alike")
    seed, first = _arguments.seed_and_offset(arguments.seed, arguments.first_offset)
    tries = _arguments.integer("--offsets", arguments.offsets, 1, 1 << 32)
    given = [Profile(name).name for name in arguments.profile or ()]
    names = list(dict.fromkeys(given)) or Profile.names()
    dump = dumps.read(arguments.dump, arguments.key, raw=arguments.packed)
    input = arguments.input and dumps.read(arguments.input, arguments.input_key)
    seen = observe(dump, input, arguments.shape, arguments.packed)

    searches: dict[Order, Search] = {}
    fits: list[tuple[Fit, Order]] = []
    orders = _orders(seen)
    with ProgressBar("searching", len(orders)) as bar:
        for order in orders:
            eligible = [n for n in names if order == orders[0] or Profile(n).family == "cuda"]
            kept, known = (bits.transpose(order).ravel() for bits in (seen.kept, seen.known))
            search = searches[order] = Search(kept, known, p, seed)
            if some := candidates(eligible, kept.size, p, seen.dtype):
                fits += [(fit, order) for fit in search.run(some, first, tries, bar.advance)]

    fit, order = min(fits, key=lambda each: (each[0].differences, each[0].offset))
    compared = int(np.count_nonzero(seen.known))
    result: dict[str, Any] = {
        "version": 1,
        "compared": compared,
        "dropped_share": int(np.count_nonzero(seen.known & ~seen.kept)) / compared,
        "matches": _lines([each for each in fits if each[0].differences == 0], names),
        "nearest": None,
    }
    if fit.differences:
        # Fits that are as near, but wrong in other places, would not share the first difference.
        search = searches[order]
        wrong = search.differing(fit)
        alike = [
            (other, its_order)
            for other, its_order in fits
            if (other.differences, other.offset, its_order) == (fit.differences, fit.offset, order)
            and np.array_equal(search.differing(other), wrong)
        ]
        result["nearest"] = {**_lines(alike, names)[0], **_difference(seen, search, fit, order)}
    if arguments.json:
        print(json.dumps(result))
    else:
        _report(result, arguments)
    return 0 if result["matches"] else 1
