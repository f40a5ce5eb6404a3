"""Compare a model across devices with dropout on.

Run it on the GPU with `--device cuda --save gpu.pt`, then anywhere else with
`--replay h100 --compare gpu.pt`. With no arguments it compares float32 with float64 on the CPU.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import samedice as sd
import samedice.torch as st

SEED = 0
TOLERANCE = 1e-4


def step(device: str, profile: str | None, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    """Run forward and backward once, and return the output and the gradients."""
    # Weights and data are made outside the block, from numbers that every machine agrees on.
    model = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.1, activation="gelu", batch_first=True)
    for offset, weight in enumerate(model.parameters()):
        st.normal_(weight, std=0.1, seed=1, offset=offset)
    model.to(device, dtype)
    batch, target = st.randn(2, 8, 32, 64, seed=2).to(device, dtype)

    torch.manual_seed(SEED)
    dice = st.replay(profile, seed=SEED) if profile else contextlib.nullcontext()
    # Fused attention draws its dropout in a way that cannot be replayed, so both sides avoid it.
    with dice, sdpa_kernel(SDPBackend.MATH):
        out = model(batch)
    (out - target).square().mean().backward()
    grads = {name: weight.grad for name, weight in model.named_parameters()}
    return {name: value.detach().cpu().double() for name, value in {"out": out, **grads}.items()}


def difference(a: dict[str, Tensor], b: dict[str, Tensor]) -> float:
    """Return the largest difference between two runs, relative to the size of its tensor."""
    each = [(a[name] - b[name]).norm() / b[name].norm() for name in a]
    return float(torch.stack(each).max())  # Python's max would pass over a NaN


def main() -> int:
    """Run as the arguments say; return 1 if two runs that should agree do not."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="where to run (default: cpu)")
    parser.add_argument("--replay", metavar="PROFILE", help="the device whose numbers to draw")
    parser.add_argument("--save", metavar="FILE", help="write this run's results")
    parser.add_argument(
        "--compare", type=Path, metavar="FILE", help="compare them with a saved run's"
    )
    arguments = parser.parse_args()
    if arguments.compare and not arguments.compare.is_file():
        parser.error(f"--compare is {arguments.compare}; it must be a file from --save")
    if arguments.replay and not (arguments.save or arguments.compare):
        parser.error("--replay needs --save or --compare")
    try:
        sd.Profile(arguments.replay or "portable")
    except ValueError as error:
        parser.error(str(error))

    if not (arguments.save or arguments.compare):
        # A GPU's masks depend on the element type, and the portable ones do not.
        reference = step("cpu", "portable", torch.float64)
        apart = difference(step(arguments.device, None), reference)
        print(f"float32 against float64, each with its own masks: {apart:.1e}")
        together = difference(step(arguments.device, "portable"), reference)
        print(f"float32 against float64, with the same masks:     {together:.1e}")
        return 0 if together <= TOLERANCE else 1

    results = step(arguments.device, arguments.replay)
    if arguments.save:
        torch.save(results, arguments.save)
    if not arguments.compare:
        return 0
    found = difference(results, torch.load(arguments.compare, weights_only=True))
    print(f"largest relative difference from {arguments.compare}: {found:.1e}")
    return 0 if found <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
