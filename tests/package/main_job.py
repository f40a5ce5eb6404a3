"""Uses an installed package as a newcomer would. The arguments say what it should have."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

import samedice as sd

has = set(sys.argv[1:])
assert not Path(sd.__file__).is_relative_to(Path(__file__).parents[2])
assert (importlib.util.find_spec("torch") is not None) == ("torch" in has)
assert sd.info()["cuda"] or "cuda" not in has
vectors = {"avx2", "asimd"} & set(Path("/proc/cpuinfo").read_text().split())
assert (sd.info()["isa"] != "plain") == bool(vectors)
assert not list(Path(sd.__file__).parents[1].glob("samedice.libs")), "it bundles libraries"
assert "hwy" not in Path("/proc/self/maps").read_text()
assert sd.philox(1)[0] == 0x6627E8D5

x, target = sd.randn((64, 100), seed=0), sd.randint(0, 10, 64, seed=0)
weight = np.zeros((100, 10), np.float32)
for step in range(50):
    kept, _ = sd.dropout(x, 0.1, seed=0, offset=step)
    result = sd.cross_entropy(kept @ weight, target, grad=True)
    weight -= kept.T @ result.grad
assert result.loss < 0.1

if "torch" in has:
    import torch

    import samedice.torch as st

    head = torch.zeros(10, 100, requires_grad=True)
    for step in range(50):
        hidden = st.dropout(torch.from_numpy(x), 0.1, seed=0, offset=step)
        loss = st.linear_cross_entropy(hidden, head, torch.from_numpy(target))
        head.data -= torch.autograd.grad(loss, head)[0]
    assert np.allclose(head.detach().T, weight, atol=1e-4)
