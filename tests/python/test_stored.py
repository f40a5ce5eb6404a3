"""What users stored with a release loads, and gives the results that it gave then."""

import pytest
import torch

import stored

EXPECTED = torch.load(stored.FOLDER / "results.pt")


@pytest.mark.parametrize("name", stored.MODELS)
def test_a_whole_model(name):
    module = torch.load(stored.FOLDER / f"{name}.pt", weights_only=False)
    assert type(module) is type(stored.MODELS[name][0]())
    actual = stored.results(name, module, stored.MODELS[name][1])
    torch.testing.assert_close(actual, EXPECTED[name])


def test_an_exported_program():
    program = torch.export.load(stored.FOLDER / "operators.pt2")
    targets = {str(node.target) for node in program.graph.nodes}
    assert len({each for each in targets if each.startswith("samedice.")}) == 11
    actual = stored.results("operators", program.module(), stored.OPERANDS)
    torch.testing.assert_close(actual, EXPECTED["operators"])
