"""Replaces functions of PyTorch for as long as anyone needs it."""

import contextlib
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_LOCK = threading.RLock()
_INHERITED = object()


class Patch:
    """Replaces `owner.name` with `wrap(original)`.

    All threads see the replacement, and `from ... import` can keep it for ever. So it must act as
    the original does wherever the current routing does not concern it.
    """

    def __init__(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        self.owner = owner
        self.name = name
        self._wrap = wrap
        self._users = 0
        self._displaced: Any = _INHERITED
        self.original: Any = None
        self.replacement: Any = None

    def acquire(self) -> None:
        """Count one more user, and install the replacement for the first."""
        if self._users == 0:
            self.install()
        self._users += 1

    def release(self) -> None:
        """Count one user less, and put the original back after the last."""
        self._users -= 1
        if self._users == 0:
            self.remove()

    def install(self) -> None:
        """Put the replacement in place."""
        found = getattr(self.owner, self.name)
        if found is self.replacement:
            return
        if found is not self.original:  # otherwise reuse it: compiled code is tied to its identity
            self.original, self.replacement = found, self._wrap(found)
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


@contextlib.contextmanager
def applied(patches: Iterable[Patch]) -> Iterator[None]:
    """Keep the patches in place during a block."""
    # Dynamo looks PyTorch's functions up by name, once, and must not find ours.
    from torch._dynamo import trace_rules  # noqa: PLC0415 (takes a second to import)

    trace_rules.get_torch_obj_rule_map()
    acquired = []
    try:
        with _LOCK:
            for patch in patches:
                patch.acquire()
                acquired.append(patch)
        yield
    finally:
        with _LOCK:
            for patch in reversed(acquired):
                patch.release()
