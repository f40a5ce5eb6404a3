"""Replaces functions of PyTorch for as long as anyone needs it."""

import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch

from samedice.torch._base import internals

Function = Callable[..., Any]
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
_INHERITED = object()


class Change(Protocol):
    """Something that can be done to PyTorch, and undone."""

    def install(self) -> None:
        """Do it."""

    def remove(self) -> None:
        """Undo it."""


class Patch:
    """Replaces `owner.name` with `wrap(original)`.

    All threads see the replacement, and `from ... import` can keep it for ever. So it must act as
    the original does wherever the current routing does not concern it.
    """

    def __init__(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        self.owner = owner
        self.name = name
        self._wrap = wrap
        self._displaced: Any = _INHERITED
        self.original: Any = None
        self.replacement: Any = None

    def install(self) -> None:
        """Put the replacement in place."""
        found = getattr(self.owner, self.name)
        if found is self.replacement:
            return
        if found is not self.original:  # otherwise reuse it: compiled code is tied to its identity
            self.original, self.replacement = found, self._wrap(found)
            if isinstance(found, types.BuiltinFunctionType):
                self.replacement = _BuiltIn(found, self.replacement)
        self._displaced = vars(self.owner).get(self.name, _INHERITED)
        setattr(self.owner, self.name, self.replacement)

    def remove(self) -> None:
        """Put the original back, unless somebody else has replaced ours meanwhile."""
        if vars(self.owner).get(self.name) is not self.replacement:
            return
        if self._displaced is _INHERITED:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._displaced)


class _BuiltIn:
    """Replaces a built-in function. Pickle and TorchScript take it for the original."""

    def __init__(self, original: Function, function: Function) -> None:
        self.original, self.function = original, function
        # Where Dynamo has given up on a caller, it would compile our helpers one by one.
        self.eager = torch.compiler.disable(function)
        self.__name__, self.__doc__ = original.__name__, original.__doc__
        internals.script_as(self, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.function if torch.compiler.is_dynamo_compiling() else self.eager
        return function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.original]),)


class PatchWithImports(Patch):
    """Also replaces the function in the modules, other than PyTorch's, that imported it by name."""

    def __init__(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        super().__init__(owner, name, wrap)
        self._modules_seen = 0
        self._importers: list[dict[str, Any]] = []

    def _find_importers(self) -> None:
        self._modules_seen = len(sys.modules)
        self._importers = []
        for name, module in list(sys.modules.items()):
            if issubclass(type(module), types.ModuleType) and not name.startswith("torch."):
                namespace = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                if self.name in namespace or name == "__main__":
                    self._importers.append(namespace)

    def _swap_imports(self, old: Any, new: Any) -> None:
        if len(sys.modules) != self._modules_seen:  # a search takes a millisecond
            self._find_importers()
        for namespace in self._importers:
            if namespace.get(self.name) is old:
                namespace[self.name] = new

    def install(self) -> None:
        super().install()
        self._swap_imports(self.original, self.replacement)

    def remove(self) -> None:
        super().remove()
        self._swap_imports(self.replacement, self.original)


class Traced:
    """Makes Dynamo step into a function of PyTorch's that it would record as one call."""

    def __init__(self, function: Any) -> None:
        self._function = inspect.unwrap(function)
        self._code, self._twin = self._function.__code__, self._function.__code__.replace()
        self._rule = internals.dynamo_rules()[0].get(self._function)

    def install(self) -> None:
        rules, stepping_in = internals.dynamo_rules()
        rules[self._function] = stepping_in
        self._function.__code__ = self._twin  # compiled code notices this object's identity

    def remove(self) -> None:
        internals.dynamo_rules()[0][self._function] = self._rule
        self._function.__code__ = self._code


class Changes:
    """A block that keeps some changes in place. They are made for its first user."""

    def __init__(self, make: Callable[[], Iterable[Change]]) -> None:
        self._make = make
        self._changes: list[Change] = []
        self._users = 0

    def __enter__(self) -> None:
        if not self._changes:
            internals.dynamo_rules()  # looks PyTorch's functions up once, and must not find ours
        with LOCK:
            self._changes = self._changes or list(self._make())
            for change in self._changes if self._users == 0 else ():
                change.install()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with LOCK:
            self._users -= 1
            for change in reversed(self._changes) if self._users == 0 else ():
                change.remove()
