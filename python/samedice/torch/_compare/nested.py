"""Finds and replaces the tensors in a module's arguments and results."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from torch import Tensor

from samedice.torch._compare.values import is_plain

_DEEPEST = 6  # which also ends a cycle


def _items(value: Any) -> list[tuple[Any, Any]]:
    """Other objects, such as a cache of keys and values, are passed on as they are."""
    if isinstance(value, MutableMapping):
        return list(value.items())
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "n_fields")):
        return list(enumerate(value))
    if isinstance(value, tuple):
        return list(zip(getattr(value, "_fields", ()), value, strict=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return list(getattr(value, "__dict__", {}).items())
    return []


def tensors(value: Any, label: str, depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor with its label. Parameters are compared as weights."""
    if type(value) is Tensor and is_plain(value):
        yield label, value
    for key, item in _items(value) if depth < _DEEPEST else ():
        name = f"{label}.{key}" if isinstance(key, str) else f"{label}[{key}]"
        yield from tensors(item, name, depth + 1)


def _entries(value: Any) -> Any:
    return value if isinstance(value, list | MutableMapping) else vars(value)


def _put_back(entries: Any, key: Any, old: Any, new: Any) -> None:
    with contextlib.suppress(LookupError):
        if entries[key] is new:
            entries[key] = old


def replaced(
    value: Any, new: Mapping[int, Tensor], undo: contextlib.ExitStack | None = None, depth: int = 0
) -> Any:
    """Replace tensors by their id.

    With `undo`, lists and dictionaries are changed in place for a while: a module may add to them.
    """
    if isinstance(value, Tensor):
        return new.get(id(value), value)
    items = _items(value) if depth < _DEEPEST else []
    changed = [(key, item, replaced(item, new, undo, depth + 1)) for key, item in items]
    if all(before is after for _, before, after in changed):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))([after for _, _, after in changed])
    value = value if undo else copy.copy(value)
    for key, before, after in changed:
        if before is not after:
            _entries(value)[key] = after
            if undo:
                undo.callback(_put_back, _entries(value), key, before, after)
    return value
