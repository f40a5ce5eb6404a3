"""Released names and bits never change. After adding some, run `make freeze`."""

import json

import numpy as np
import pytest
import torch

import frozen
import samedice as sd
import samedice.torch as st


def lost(title, facts):
    recorded = (frozen.FOLDER / f"{title}.txt").read_text().splitlines()
    assert recorded
    return sorted(set(recorded) - set(facts))


def test_headers():
    facts, unreadable = frozen.headers()
    changed = lost("headers", facts)
    assert [line for line in changed if line.split(":")[0].split("/")[-1] not in unreadable] == []


@pytest.mark.parametrize("title", ["python", "answers"])
def test_recorded(title):
    assert lost(title, getattr(frozen, title)()) == []


def test_a_stored_mask():
    mask = np.frombuffer(bytes.fromhex("d67d09" + 13 * "00"), np.uint8)
    ones = np.ones(20, np.float32)
    assert (sd.dropout(ones, 0.5, seed=7, offset=3)[1] == mask).all()
    assert sd.dropout_backward(ones, mask, 0.5).tolist() == [
        2 * int(c) for c in "01101011101111101001"
    ]


def test_a_stored_replay_state():
    state = json.loads('{"version": 1, "profile": "h100", "seed": 7, "offset": 4}')
    with st.replay("h100", seed=0) as dice:
        dice.load_state_dict(state)
        assert torch.randint(1000, (4,), device="cpu").tolist() == [627, 719, 521, 782]
        torch.nn.functional.dropout(torch.ones(1024, dtype=torch.bfloat16))
    assert dice.state_dict() == {**state, "offset": 12}  # PyTorch 2.16 would be at 16


def test_a_stored_random_state_with_a_stamp():
    state = torch.load(frozen.FOLDER / "stored" / "rng_state.pt")
    with st.replay("h100", seed=0) as dice:
        torch.set_rng_state(state)
        assert dice.state_dict() == {"version": 1, "profile": "h100@2.16", "seed": 7, "offset": 4}
        assert torch.equal(torch.get_rng_state(), state)


def test_what_the_default_generator_gives():
    torch.manual_seed(7)
    assert st.randint(0, 1000, (4,)).tolist() == [273, 328, 933, 603]
