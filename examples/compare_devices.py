"""Find where a port of a model goes wrong, with dropout on.

Run it on the machine that you trust with `--save reference.safetensors`, then on the other with
`--compare reference.safetensors`. With neither, it checks two bfloat16 ports on this machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

import samedice.torch as st


def build(device: str, dtype: torch.dtype = torch.float32) -> nn.TransformerEncoder:
    """Return a small transformer, with weights that every machine agrees on."""
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.1, activation="gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, 4)
    for offset, (name, weight) in enumerate(model.named_parameters()):
        if "norm" not in name:
            st.normal_(weight, std=0.1, seed=1, offset=offset)
    return model.to(device, dtype)


def step(model: nn.Module) -> Tensor:
    """Return the loss of one batch."""
    batch, target = st.randn(2, 8, 32, 64, seed=2).to(next(model.parameters()))
    return (model(batch) - target).square().mean()


def demonstrate(device: str, page: Path | None) -> int:
    """Compare a right port and a faulty one with float32, and return 0 if both are judged so."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "reference.safetensors"
        st.record(build("cpu"), step, path)
        port = build(device, torch.bfloat16)
        right = st.compare(port, step, path)
        faulty_module = port.layers[2].linear1
        faulty_module.register_full_backward_hook(lambda _, gradients, __: (1.01 * gradients[0],))
        wrong = st.compare(port, step, path)
    for title, report in (("A right port", right), ("With one gradient 1% high", wrong)):
        first = report.first
        print(f"{title}: {f'{first.module}, {first.kind}' if first else 'no difference'}")
    if page:
        wrong.save(page)
    return 0 if wrong.first and not right.first else 1


def main() -> int:
    """Run as the arguments say; return 1 if two runs that should agree do not."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="where to run (default: cpu)")
    parser.add_argument("--replay", metavar="PROFILE", help="the device whose numbers to draw")
    parser.add_argument("--save", metavar="FILE", help="record this run")
    parser.add_argument("--compare", metavar="FILE", help="compare this run with a recorded one")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the report as a page")
    arguments = parser.parse_args()
    if not (arguments.save or arguments.compare):
        if arguments.replay:
            parser.error("--replay needs --save or --compare")
        return demonstrate(arguments.device, arguments.html)

    model = build(arguments.device)
    try:
        if arguments.save:
            st.record(model, step, arguments.save, profile=arguments.replay or "portable")
        if not arguments.compare:
            return 0
        report = st.compare(model, step, arguments.compare, profile=arguments.replay)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(report)
    if arguments.html:
        report.save(arguments.html)
    return 1 if report.first else 0


if __name__ == "__main__":
    sys.exit(main())
