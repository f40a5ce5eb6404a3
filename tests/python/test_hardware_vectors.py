"""Replays outputs that were published from real GPUs, where the file that holds them exists."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import samedice as sd
import samedice.torch as st

FOLDER = os.environ.get("SAMEDICE_REFERENCE_DIR") or Path(__file__).parents[3] / "shared"


def published(name):
    file = Path(FOLDER) / "reference" / name
    return json.loads(file.read_text())["vectors"] if file.exists() else []


VECTORS = published("hardware_vectors.json")
MORE = [each for each in published("more_hardware_vectors.json") if each["reproduced"]]


def as_bytes(tensor):
    return tensor.detach().contiguous().view(torch.uint8).numpy().tobytes()


def dropout_input(args, dtype, profile):
    if args["input"] == "ones":
        return torch.ones(args["n"], dtype=dtype)
    if args["input"] == "rand":
        at = {"seed": args["seed"], "offset": args["input_offset"], "profile": profile}
        return st.rand(args["n"], dtype=dtype, **at)
    view = args.get(
        "view", {"storage": args["n"], "start": 0, "shape": [args["n"]], "strides": [1]}
    )
    storage = ((torch.arange(view["storage"]) % 251 - 125) / 8).to(dtype)
    return storage.as_strided(view["shape"], view["strides"], view["start"])


def run(op, args):
    """Make PyTorch's own calls under replay; return the values, the mask and the next offset."""
    dtype, n = getattr(torch, args["dtype"]), args["n"]
    scalar_kernel_only = args.get("vec") == 1 and n % 2 == 0 and "view" not in args
    profile = sd.Profile.cuda(*args["gpu"], "1.2" if scalar_kernel_only else "2.11")
    mask = None
    with st.replay(profile, args["seed"], offset=args["offset"]) as dice:
        if op == "torch_dropout":
            values, mask = torch.native_dropout(
                dropout_input(args, dtype, profile), args["p"], True
            )
        elif op == "torch_dropout_backward":
            x = dropout_input(args, dtype, profile).requires_grad_()
            (values,) = torch.autograd.grad(torch.nn.functional.dropout(x, args["p"]), x, x)
        elif op == "torch_bernoulli":
            values = torch.empty(n, dtype=dtype).bernoulli_(args["p"])
        else:
            values = getattr(torch, op.removeprefix("torch_"))(n, dtype=dtype, device="cpu")
    return values, mask, dice.offset


@pytest.mark.parametrize(
    "vector", [each for each in VECTORS if each["op"].startswith("torch_")], ids=lambda v: v["id"]
)
def test_published_output(vector):
    values, mask, offset = run(vector["op"], vector["args"])
    expect = dict(vector["expect"])
    at, tolerance = expect.pop("at", None), expect.pop("tolerance", 0)
    if "values" in expect:
        actual = (values if at is None else values[at]).numpy()
        wanted = np.array(expect.pop("values"), actual.dtype)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance)

    data = b""
    if expect.keys() & {"sha256", "first_bytes"}:
        data = as_bytes(values) + (b"" if mask is None else as_bytes(mask))
    found = {
        "sha256": lambda: hashlib.sha256(data).hexdigest(),
        "first_bytes": lambda: data.hex()[: len(expect["first_bytes"])],
        "kept": lambda: int(mask.sum()),
        "dropped": lambda: [i for i in at if not mask[i]],
        "offset_after": lambda: offset,
    }
    assert {name: found[name]() for name in expect} == expect


def drawn(op, args):
    gpu = sd.Profile.cuda(*args["gpu"], "2.6" if args.get("legacy") else "2.11")
    at = args.get("at") or slice(None)
    with st.replay(gpu, args["seed"], offset=args.get("offset", 0)) as dice:
        if op == "randperm":
            return torch.randperm(args["n"], device="cpu")[at], dice.offset
        if op == "multinomial":
            weights = st.randint(100, args["shape"], seed=args["seed"], profile=gpu).float()
            picks = torch.multinomial(weights, args["samples"], args["replacement"])
            return picks[args["rows"]][:, at].flatten(), dice.offset
        names = "rate", "p", "median", "sigma", "mean", "std"
        tensor = torch.empty(args["n"], dtype=getattr(torch, args["dtype"]))
        return getattr(tensor, f"{op}_")(*(args[n] for n in names if n in args))[at], dice.offset


@pytest.mark.parametrize(
    "vector",
    [each for each in MORE if each["op"] not in ("generate", "efficient_attention")],
    ids=lambda v: v["id"],
)
def test_published_sample(vector):
    values, offset = drawn(vector["op"], vector["args"])
    expect = vector["expect"]
    assert offset == expect.get("offset_after", offset)
    if "sha256" in expect:
        assert hashlib.sha256(as_bytes(values)).hexdigest() == expect["sha256"]
    else:
        np.testing.assert_allclose(values.double(), expect["values"], 0, expect["tolerance"])


@pytest.mark.parametrize("vector", [each for each in MORE if each["op"] == "efficient_attention"])
def test_published_attention(vector):
    """The output is the mean distance between eager attention and the fused kernel."""
    args, expect = vector["args"], vector["expect"]
    gpu, p = sd.Profile.cuda(*args["gpu"], "2.6"), args["p"]
    with st.replay(gpu, args["seed"]):
        q, k, v = (torch.randn(args["shape"], device="cpu") for _ in "qkv")
        seen = torch.rand(2, 1, 4, 4, device="cpu") > 0.5
        torch.manual_seed(args["seed"])
        weights = (q @ k.mT).masked_fill(~seen, -torch.inf).softmax(-1)
        eager = torch.nn.functional.dropout(weights, p) @ v
        torch.manual_seed(args["seed"])
        fused = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, p, scale=1)
    assert abs((eager - fused).abs().mean() - expect["values"][0]) < expect["tolerance"]
