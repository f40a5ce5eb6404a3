"""Makes an unmodified model draw what it would draw on another device."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal

import torch
from torch.utils.data import dataloader

from samedice import _arguments
from samedice._profile import Profile, profile_name
from samedice.torch._base import cuda as _cuda
from samedice.torch._base import routing as _routing
from samedice.torch._base.patch import Patch, PatchWithImports
from samedice.torch._draws import generators as _generators
from samedice.torch._intercept.functions import PATCHES
from samedice.torch._intercept.modes import current_source, intercepting

Policy = Literal["raise", "warn", "allow"]
Function = Callable[..., Any]
_STATE_VERSION = 1


class ReplayError(RuntimeError):
    """A random call was made under `replay` that it cannot reproduce."""


@dataclass
class _Generator:
    """Stands in for the device's default generator."""

    profile: str
    seed: int
    offset: int
    unsupported: Policy

    def reserve(self, increment: int) -> tuple[int, int]:
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if any(each.key() == torch._C._functorch.TransformType.Vmap for each in transforms):
            # One draw would serve the whole batch, whatever vmap's `randomness` says.
            raise ReplayError(
                "replay cannot reproduce dropout or a samedice draw under torch.vmap. Run the "
                "batch without vmap, or under the replay's paused()."
            )
        if _cuda.is_capturing():
            raise ReplayError(
                "replay counts its offset on the host, so a CUDA graph would draw the same numbers "
                "in every run. Capture the graph outside the block, or under the replay's paused()."
            )
        offset = self.offset
        self.offset = (offset + increment) % _arguments.UINT64_LIMIT
        return _generators.as_drawn(self.seed, offset)

    def fork(self) -> "_Generator":
        return copy.copy(self)

    def before_attention_dropout(self) -> None:
        backends = torch.backends.cuda
        fused = (
            backends.flash_sdp_enabled()
            or backends.mem_efficient_sdp_enabled()
            or backends.cudnn_sdp_enabled()
        )
        if fused and Profile(self.profile).family != "portable":
            self.refuse(
                "the dropout of scaled_dot_product_attention, which a fused kernel draws",
                "Run both sides under torch.nn.attention.sdpa_kernel(SDPBackend.MATH), or use "
                "eager attention (need_weights=True; in transformers, attn_implementation='eager')",
            )

    def refuse(self, call: str, way_round: str) -> None:
        message = f"replay({self.profile!r}) cannot reproduce {call}. {way_round}."
        if self.unsupported == "raise":
            raise ReplayError(
                f"{message} Or run it under the replay's paused(), or pass unsupported='allow', "
                "and accept that it and later draws differ from the device's."
            )
        if self.unsupported == "warn":
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def move_to(self, seed: Any, offset: Any) -> None:
        seed, offset = _arguments.seed_and_offset(seed, offset)
        if offset % _generators.offset_step(self.profile):
            raise ValueError(f"offset is {offset}; profile {self.profile} needs a multiple of 4")
        self.seed, self.offset = seed, offset


def _on_host(original: Function) -> Function:
    def method(*args: Any) -> Any:
        with _routing.routed(source=None):  # forked workers inherit this
            return original(*args)

    return method


def _reseeding(original: Function) -> Function:
    def manual_seed(seed: int) -> None:
        original(seed)
        if isinstance(generator := current_source(), _Generator):
            generator.move_to(int(seed), 0)

    return manual_seed


def _restoring(original: Function) -> Function:
    @contextlib.contextmanager
    def fork_rng(devices: Any = None, enabled: bool = True, *args: Any, **kwargs: Any) -> Any:
        with original(devices, enabled, *args, **kwargs), contextlib.ExitStack() as stack:
            generator = _routing.visible().source
            if enabled and isinstance(generator, _Generator):
                stack.callback(generator.move_to, generator.seed, generator.offset)
            yield

    return fork_rng


_PATCHES = (
    *PATCHES,
    Patch(dataloader.DataLoader, "__iter__", _on_host),
    Patch(dataloader._BaseDataLoaderIter, "__next__", _on_host),
    # torch.manual_seed calls the first of these.
    Patch(torch.cuda, "manual_seed_all", _reseeding),
    Patch(torch.cuda, "manual_seed", _reseeding),
    PatchWithImports(torch.random, "fork_rng", _restoring),
)


class replay:
    """Make an unmodified model, on any device, draw what it would draw on the named one.

    ::

        model = Model()  # outside: a GPU program initialises its weights on the host
        with st.replay("h100", seed=0) as dice:
            loss = model(batch)

    It covers dropout, `rand`, `randn`, `randint` and `bernoulli`, with their `_like` and in-place
    forms, in this thread. A `DataLoader`'s draws and those with an explicit generator pass through.
    Activation checkpointing gets the same numbers again, wherever `backward()` is called. The
    object may be entered again, and then goes on from where it stopped.

    Args:
        profile: A device such as "h100" or "ascend-950", or "portable".
        seed: As given to `torch.manual_seed` on that device. The host's generator is left alone.
        offset: Where that device's generator stands.
        unsupported: What to do about any other random call, such as `multinomial` or fused
            attention's dropout: "raise" a `ReplayError`, "warn", or "allow" it.
    """

    def __init__(
        self, profile: str | Profile, seed: int, *, offset: int = 0, unsupported: Policy = "raise"
    ) -> None:
        if unsupported not in ("raise", "warn", "allow"):
            raise ValueError(
                f"unsupported is {unsupported!r}; it must be 'raise', 'warn' or 'allow'"
            )
        self._generator = _Generator(Profile(profile_name(profile)).name, 0, 0, unsupported)
        self._generator.move_to(seed, offset)
        self._blocks: list[contextlib.AbstractContextManager[None]] = []
        self._made_in = torch._C._current_graph_task_id()

    def _refuse_recomputation(self) -> None:
        if torch._C._current_graph_task_id() not in (-1, self._made_in):
            raise ReplayError(
                "a replay was entered or loaded during a backward pass. Activation checkpointing "
                "does not restore it, so the numbers would differ from the forward pass's. Do that "
                "outside the checkpointed function, or make a new replay inside it."
            )

    @property
    def profile(self) -> str:
        """The profile's canonical name."""
        return self._generator.profile

    @property
    def seed(self) -> int:
        """The seed; `torch.manual_seed` inside the block changes it, as on the device."""
        return self._generator.seed

    @property
    def offset(self) -> int:
        """The offset of the next call."""
        return self._generator.offset

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain values, the same on every rank."""
        return {
            "version": _STATE_VERSION,
            "profile": self.profile,
            "seed": self.seed,
            "offset": self.offset,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state that `state_dict` returned for the same profile."""
        if not isinstance(state, Mapping) or set(state) != set(self.state_dict()):
            raise ValueError(f"state is {state!r}; it must come from replay.state_dict()")
        if state["version"] != _STATE_VERSION:
            raise ValueError(f"state has version {state['version']!r}; this release reads 1")
        if Profile(state["profile"]).name != self.profile:
            raise ValueError(f"state is of profile {state['profile']}; it must be {self.profile}")
        self._refuse_recomputation()
        self._generator.move_to(state["seed"], state["offset"])

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Return a block whose draws are the host's: PyTorch makes them, and the offset stays."""
        return _routing.routed(source=None)

    def __enter__(self) -> "replay":
        self._refuse_recomputation()
        block = _routing.routed(_PATCHES, source=self._generator, modes=intercepting)
        block.__enter__()
        self._blocks.append(block)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._blocks.pop().__exit__(None, None, None)
