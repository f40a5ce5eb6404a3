"""`samedice identify`: names the profiles and the offset that produce a dumped dropout."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from samedice import _arguments
from samedice._arrays import Array
from samedice._command import dumps, options
from samedice._command.attention import AttentionSearch
from samedice._command.observation import Observation, observe
from samedice._command.report import print_report
from samedice._command.search import RECENT, Candidate, Fit, Search, candidates
from samedice._profile import Profile
from samedice._progress import ProgressBar

Order = tuple[int, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("dump", type=Path, help="an output or a mask: .npy, .npz, .pt, safetensors, text or raw")
    add("-p", "--p", type=float, required=True, help="the probability of dropping")
    add("--seed", type=options.integer, required=True, help="as given to torch.manual_seed")
    add("--input", type=Path, help="dropout's input; elements that were zero already are left out")
    add("--key", help="which tensor of the dump, if it holds several")
    add("--input-key", help="which tensor of --input, if it holds several")
    add("--packed", action="store_true", help="the dump has one bit an element, lowest bit first")
    add("--dtype", type=options.dtype, help="the type of raw values, or of floats saved as int16")
    add("--shape", type=options.sizes, help="the tensor's shape, for packed bits or raw values")
    add("--profile", type=options.profile, action="append", help="search only this; may repeat")
    add("--offsets", type=options.integer, default=100_000, help="how many to try; default: 100000")
    add("--first-offset", type=options.integer, default=0, help="where to start; default: 0")


def _orders(arrays: list[Array]) -> list[Order]:
    """Return row-major order, and then the arrays' other orders in memory, which GPUs follow."""
    orders = [tuple(range(arrays[0].ndim))]
    for array in arrays:
        if not array.flags.c_contiguous:
            orders.append(tuple(np.argsort(-np.abs(array.strides), kind="stable").tolist()))
    return list(dict.fromkeys(orders))


def _lines(fits: list[tuple[Fit, Order]], names: list[str]) -> list[dict[str, Any]]:
    """Return one entry for each offset and kernel, with all of its profiles."""
    merged: dict[tuple[int, str, bool], set[str]] = {}
    for fit, order in fits:
        for each in fit.candidates:
            key = (fit.offset, each.kernel, order != tuple(sorted(order)))
            merged.setdefault(key, set()).add(each.name)
    names = [
        name for name in names if not (name.endswith(RECENT) and name[: -len(RECENT)] in names)
    ]
    return [
        {
            "offset": offset,
            "profiles": [each for name in names for each in (name, name + RECENT) if each in found],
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
        "only_missing_zeros": bool(seen.kept[differing].all()),
    }


def _refuse_a_guess(path: Path, dump: dumps.Dump, seen: Observation, near: dict[str, Any]) -> None:
    """A match proves that a file was read rightly. Without one, a doubt rules out a verdict."""
    if seen.guess is not None:
        raise ValueError(f"{path} {seen.guess}")
    if dump.form == "text" and near["only_extra_zeros"]:
        raise ValueError(
            f"{path} has {near['differences']} more zeros than {near['profiles'][0]} gives at "
            f"offset {near['offset']}. Text may have rounded small numbers to 0: save it with "
            "numpy.save. If the input had zeros, pass --input"
        )


def run(arguments: argparse.Namespace) -> int:
    """Search, print the result, and return 0 if anything matches."""
    p = arguments.p
    if not 0 < p < 1:
        raise ValueError(f"--p is {p}; it must be above 0 and below 1")
    if arguments.input_key is not None and arguments.input is None:
        raise ValueError("--input-key needs --input")
    first = _arguments.integer("--first-offset", arguments.first_offset, 0, _arguments.UINT64_LIMIT)
    seed, _ = _arguments.seed_and_offset(arguments.seed, first)
    tries = _arguments.integer("--offsets", arguments.offsets, 1, 1 << 32)
    names = list(dict.fromkeys(arguments.profile or Profile.names()))
    # Beside packed bits, a type can only be the input's.
    dump = dumps.read(arguments.dump, arguments.key, None if arguments.packed else arguments.dtype)
    input = arguments.input and dumps.read_input(
        arguments.input, arguments.input_key, arguments.dtype
    )
    seen = observe(dump, input, arguments.shape, arguments.packed)

    searches: list[tuple[Search, list[Candidate], Order]] = []
    has_layout = input and input.values.shape == seen.kept.shape
    orders = _orders([seen.kept, input.values] if has_layout else [seen.kept])
    for order in orders:
        eligible = [n for n in names if order == orders[0] or Profile(n).family == "cuda"]
        kept, known = (bits.transpose(order).ravel() for bits in (seen.kept, seen.known))
        some = candidates(eligible, kept.size, p, seen.dtype)
        searches.append((Search(kept, known, p, seed), some, order))
    if seen.kept.ndim == 4:
        fused = AttentionSearch(seen.kept, seen.known, p, seed)
        searches.append((fused, fused.candidates(names), orders[0]))
    fits: list[tuple[Fit, Order]] = []
    with ProgressBar("searching", len(searches)) as bar:
        for search, some, order in (each for each in searches if each[1]):
            fits += [(fit, order) for fit in search.run(some, first, tries, bar.advance)]

    fit, order = min(fits, key=lambda each: (each[0].differences, each[0].offset))
    compared = int(np.count_nonzero(seen.known))
    result: dict[str, Any] = {
        "version": 1,
        "read_as": seen.read_as,
        "compared": compared,
        "dropped_share": int(np.count_nonzero(seen.known & ~seen.kept)) / compared,
        "matches": _lines([each for each in fits if each[0].differences == 0], names),
        "nearest": None,
    }
    if fit.differences:
        # Fits that are as near, but wrong in other places, would not share the first difference.
        search = next(each for each, _, its_order in searches if its_order == order)
        wrong = search.differing(fit)
        alike = [
            (other, its_order)
            for other, its_order in fits
            if (other.differences, other.offset, its_order) == (fit.differences, fit.offset, order)
            and np.array_equal(search.differing(other), wrong)
        ]
        result["nearest"] = {**_lines(alike, names)[0], **_difference(seen, search, fit, order)}
        _refuse_a_guess(arguments.dump, dump, seen, result["nearest"])
    if arguments.json:
        print(json.dumps(result))
    else:
        print_report(result, p, input is not None)
    return 0 if result["matches"] else 1
