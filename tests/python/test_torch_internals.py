"""PyTorch's private names stand in one file, and a missing one stops only what needs it."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import samedice.torch as st
from samedice.torch._base import internals
from stored import Bigram

SOURCE = Path(internals.__file__)


def is_private(name):
    return re.match(r"_[A-Za-z]", name) and name not in ("_replace", "_asdict", "_fields", "_make")


def private_attributes(tree):
    return {n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute) and is_private(n.attr)}


def test_no_other_file_uses_a_private_name():
    for file in set(SOURCE.parents[1].rglob("*.py")) - {SOURCE}:
        text = file.read_text()
        own = re.findall(r"(?:def |class |self\.|cls\.|^ +)(_\w+)", text, re.MULTILINE)
        assert private_attributes(ast.parse(text)) <= set(own), file
        assert not re.search(r"(from|import) (torch|transformers)\S*(\.| import )_", text), file


def test_importing_the_package_needs_none():
    code = """if True:
        import sys, types
        sys.modules[sys.argv[1]] = types.ModuleType("empty")
        import samedice.torch
    """
    subprocess.run([sys.executable, "-c", code, internals.__name__], check=True)


def operators(x):
    dropped = st.dropout(x, 0.5) + st.randn(4, 8, seed=1)
    return st.cross_entropy(dropped, torch.arange(4)) + st.token_stats(x, torch.arange(4)).entropy


def recomputed(block):
    def run(x):
        with block():
            return checkpoint(F.dropout, x, use_reentrant=False) + torch.rand(8)

    return run


FEATURES = {
    "operators": operators,
    "fused": lambda x: st.linear_cross_entropy(x, x, torch.arange(4)),
    "fuse": lambda x: st.fuse(Bigram())(torch.arange(4)[None]).logits.sin().sum() + x,
    "in place": lambda x: st.dropout(x * 2, inplace=True),
    "generator": lambda x: st.dropout(x, generator=torch.Generator().manual_seed(1)),
    "accelerate": recomputed(st.accelerate),
    "replay": recomputed(lambda: st.replay("h100", seed=1)),
}


def outcome(feature):
    torch.manual_seed(0)
    x = torch.randn(4, 8, requires_grad=True)
    out = FEATURES[feature](x)
    return out.detach(), *torch.autograd.grad(out.sum(), x)


@pytest.mark.filterwarnings("ignore:samedice")
@pytest.mark.parametrize("name", sorted(private_attributes(ast.parse(SOURCE.read_text())) - {"_C"}))
def test_without_one_name(name, monkeypatch):
    expected = {feature: outcome(feature) for feature in FEATURES}
    lacking = {"__name__": internals.__name__}
    exec(re.sub(rf"\.{name}\b", f".{name}_was_removed", SOURCE.read_text()), lacking)
    for function, value in lacking.items():
        monkeypatch.setattr(internals, function, value)

    refusals = {}
    for feature, results in expected.items():
        try:
            torch.testing.assert_close(outcome(feature), results)
        except RuntimeError as error:
            refusals[feature] = str(error)
    assert all(f"PyTorch {torch.__version__}," in each for each in refusals.values()), refusals
    assert all(f"{name}_was_removed" in each for each in refusals.values()), refusals
    assert not refusals.keys() & {"operators", "fused"}
    assert "Direct" not in type(F.dropout(torch.ones(4, requires_grad=True)).grad_fn).__name__
