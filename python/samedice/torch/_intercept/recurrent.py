"""Runs a stack of recurrent layers one by one, so that a replay draws the dropout between them."""

from typing import Any

import torch
from torch import Tensor

from samedice.torch._base.routing import Replay
from samedice.torch._draws import dropout_run, dropout_samples
from samedice.torch._draws.dropout_kernels import Spec
from samedice.torch._intercept.patch import Function


def _dropped(replay: Replay, states: Tensor, p: float, batch_first: bool | None) -> Tensor:
    """`batch_first` is None for a packed sequence."""
    if not replay.portable:  # PyTorch's own layers have their output in time order
        swapped = states.transpose(0, 1) if batch_first else states
        out = dropout_run.run(swapped.contiguous(), p, True, False)
        return out.transpose(0, 1) if batch_first else out
    if batch_first is not None and (samples := replay.samples(states.shape, None, 1 - batch_first)):
        return dropout_samples.dropout(
            states, samples, Spec(p, replay.profile, 0, False, None, None)
        )
    return dropout_run.run(states, p, True, False)


def layer_by_layer(
    replay: Replay, operator: Function, arguments: dict[str, Any]
) -> tuple[Any, ...]:
    """Do what `torch.lstm`, `gru`, `rnn_tanh` or `rnn_relu` does with these named arguments."""
    layers, hidden, weights = arguments["num_layers"], arguments["hx"], arguments["params"]
    name = next(iter(arguments))  # "input", or "data" if it is packed
    states, finals, share = arguments[name], [], len(weights) // layers
    for k in range(layers):
        if k > 0:
            states = _dropped(replay, states, arguments["dropout"], arguments.get("batch_first"))
        is_one = isinstance(hidden, Tensor)
        own = hidden.chunk(layers)[k] if is_one else [each.chunk(layers)[k] for each in hidden]
        changes = {name: states, "hx": own, "params": weights[k * share : (k + 1) * share]}
        states, *final = operator(
            *(arguments | changes | {"num_layers": 1, "dropout": 0.0}).values()
        )
        finals.append(final)
    return states, *(torch.cat(each) for each in zip(*finals, strict=True))
