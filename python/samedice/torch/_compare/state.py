"""Leaves the model, its inputs and the random state as they were."""

import collections
import contextlib
import functools
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samedice.torch._base import internals
from samedice.torch._compare.values import is_plain
from samedice.torch._draws import generators

_SMALL = 1 << 16  # batch norm writes to its buffers without its schema's saying so


@functools.cache
def _written(operator: Any) -> list[tuple[int, str]]:
    formal = enumerate(internals.formal_arguments(operator))
    return [(k, each.name) for k, each in formal if each.alias_info and each.alias_info.is_write]


def _put_back(containers: list[Any], contents: list[Any]) -> None:
    for container, content in zip(containers, contents, strict=True):
        container.clear()
        container.update(content)


class Keeper(contextlib.ExitStack):
    """A block that seeds every generator, and at its end takes back what a step has changed."""

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[int, list[Tensor]] = {}
        self._seen: set[Any] = set()

    def _is_new(self, key: Any) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def keep(self, model: nn.Module, seed: int) -> None:
        """Begin."""
        # Hooks and buffers are in dictionaries. Attributes may describe them, as a cache's do.
        found = (each for one in model.modules() for each in (vars(one), *vars(one).values()))
        tables = [each for each in found if type(each) in (dict, set, collections.OrderedDict)]
        self.callback(_put_back, tables, [each.copy() if each else () for each in tables])
        for parameter in model.parameters():
            self.watch(parameter)
            self._keep_gradient(parameter)
        for buffer in filter(is_plain, model.buffers()):
            (self._keep_values if buffer.numel() <= _SMALL else self.watch)(buffer)
        for device in {torch.device("cpu"), *(each.device for each in model.parameters())}:
            generator = generators.default_generator(device)
            self.keep_generator(generator)
            generator.manual_seed(seed)
        # Some models draw from these, such as wav2vec 2.0 for its masks.
        self.callback(random.setstate, random.getstate())
        self.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed % (1 << 32))  # noqa: NPY002

    def keep_generator(self, generator: torch.Generator) -> None:
        """Put a generator back to where it stood when it was first seen."""
        if self._is_new(("generator", internals.identity_of(generator))):
            with internals.unwatched():
                self.callback(generator.set_state, generator.get_state())

    def _keep_gradient(self, leaf: Tensor) -> None:
        if self._is_new(id(leaf)):
            self.callback(setattr, leaf, "grad", leaf.grad)
            leaf.grad = None

    def keep_gradients(self, loss: Tensor) -> None:
        """Do so for the leaves outside the model too, such as an input."""
        nodes, seen = [loss.grad_fn], set()
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                nodes += [each for each, _ in node.next_functions]
                if isinstance(leaf := getattr(node, "variable", None), Tensor):
                    self._keep_gradient(leaf)

    def _keep_values(self, tensor: Tensor) -> None:
        self.callback(
            torch.inference_mode(tensor.is_inference())(tensor.data.copy_), tensor.detach().clone()
        )

    def watch(self, tensor: Tensor) -> None:
        """Copy a tensor when an operator first writes to its memory."""
        if is_plain(tensor):
            self._watched.setdefault(tensor.untyped_storage().data_ptr(), []).append(tensor)

    def before(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """See an operator that is about to run."""
        for k, name in _written(operator):
            target = args[k] if k < len(args) else kwargs.get(name)
            for each in target if isinstance(target, list | tuple) else [target]:
                if isinstance(each, Tensor) and is_plain(each):
                    for tensor in self._watched.pop(each.untyped_storage().data_ptr(), ()):
                        self._keep_values(tensor)
