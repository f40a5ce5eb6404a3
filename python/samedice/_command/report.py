"""Puts the result of `samedice identify` into words, with the likely cause of a mismatch."""

from typing import Any

_MOST_LINES = 10
_BITS = (
    "The dump was read as packed bits, lowest bit first. numpy.packbits needs "
    "bitorder='little', and other values must be saved in their own type."
)
_PERMUTED = "If the tensor was permuted in memory, save the input as .pt and pass --input."


def _print_lines(lines: list[dict[str, Any]]) -> None:
    for line in lines[:_MOST_LINES]:
        print(f"offset {line['offset']}: {', '.join(line['profiles'])}")
        if line["kernel"]:
            print(f"  {line['kernel']}{'; in memory order' if line['memory_order'] else ''}")
    if len(lines) > _MOST_LINES:
        print(f"and {len(lines) - _MOST_LINES} more, which --json lists")


def _advice(result: dict[str, Any], p: float, has_input: bool) -> list[str]:
    nearest, dropped, compared = result["nearest"], result["dropped_share"], result["compared"]
    read_as = result["read_as"]
    bits = [_BITS] if read_as == "bits" else []
    may_hide_zeros = read_as == "output" and not has_input
    zeros = ["If the input had zeros, pass --input."] if may_hide_zeros else []
    noise = 5 * (p * (1 - p) / compared) ** 0.5
    inverted = []
    if abs(dropped - (1 - p)) <= noise:
        inverted = ["Check that p is the probability of dropping, and that a mask is 1 where kept."]

    if abs(dropped - p) > noise:
        share = f"The dump drops {100 * dropped:.3g}% of its elements, but p is {p}."
        return [share, *(inverted or bits or (zeros if dropped > p else []))]
    if nearest["only_extra_zeros"]:
        return ["Every difference is a zero in the dump, as with a larger p.", *zeros]
    if nearest["only_missing_zeros"]:
        return ["Every difference is kept in the dump, as with a smaller p."]
    by_chance = (p * (1 - dropped) + dropped * (1 - p)) * compared
    if nearest["differences"] <= by_chance - 6 * by_chance**0.5:
        return []
    may_be_permuted = len(nearest["index"]) > 1 and not has_input
    return [
        "That is no nearer than chance. Check the seed, or search more with --offsets.",
        *(inverted if read_as != "output" else []),
        *bits,
        *([_PERMUTED] if may_be_permuted else []),
    ]


def print_report(result: dict[str, Any], p: float, has_input: bool) -> None:
    """Print what `--json` would give."""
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
    for sentence in _advice(result, p, has_input):
        print(sentence)
