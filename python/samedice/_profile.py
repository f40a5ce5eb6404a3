"""Which Philox word belongs to which element: profiles and shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from samedice import _arguments, _core


class _Unstated(str):
    """A default version, which a replay tells from one that the caller named."""


_USUAL_VERSION = _Unstated("2.11")


@dataclass(frozen=True)
class Profile:
    """A way of mapping elements to random bits. Accepted wherever a profile's name is.

    Args:
        name: One of `Profile.names()` in any case, a GPU's full name, or "cuda-132x2048". A GPU
            may be followed by a PyTorch version, as in "a100@2.6". Without one, it means PyTorch
            2.7 to 2.15, but in a replay the installed one. It is stored in canonical form.
    """

    name: str = "portable"
    # The canonical name leaves these out.
    _version = ""
    _capability = 0

    def __post_init__(self) -> None:
        given = profile_name(self.name)
        object.__setattr__(self, "_version", version_of(self.name))
        object.__setattr__(self, "name", _core.Profile.named(given).name)
        object.__setattr__(self, "_capability", _core.Profile.capability_of(given))

    @staticmethod
    def cuda(
        sm_count: int,
        threads_per_sm: int,
        torch_version: str = _USUAL_VERSION,
        *,
        capability: tuple[int, int] | None = None,
    ) -> "Profile":
        """Describe what that PyTorch release draws on a GPU with these two numbers.

        If the version is left out, a replay follows the installed PyTorch. Attention's dropout
        depends on the `capability`, as `torch.cuda.get_device_capability()` returns it. That
        defaults to the one of the named GPU with these numbers.
        """
        if not isinstance(torch_version, str):
            raise TypeError(f"torch_version is {torch_version!r}; it must be a string like '2.6'")
        found = _core.Profile.cuda(
            _arguments.integer("sm_count", sm_count),
            _arguments.integer("threads_per_sm", threads_per_sm),
            torch_version,
        )
        device = found.name.partition("@")[0]
        made = Profile(device if torch_version is _USUAL_VERSION else f"{device}@{torch_version}")
        if capability is not None:
            numbers = _arguments.integers("capability", capability, 0, 100)
            if len(numbers) != 2 or numbers[0] == 0 or numbers[1] > 9:
                raise ValueError(f"capability is {capability!r}; it must be a pair such as (9, 0)")
            object.__setattr__(made, "_capability", 10 * numbers[0] + numbers[1])
        return made

    @staticmethod
    def names() -> list[str]:
        """List the profiles that are known by name."""
        return _core.Profile.names()

    @property
    def family(self) -> Literal["portable", "cuda", "ascend"]:
        """The kind of device that the profile replays, or "portable"."""
        return _core.Profile.named(self.name).family

    @property
    def sm_count(self) -> int:
        """The device's multiprocessors; meaningless for a portable profile."""
        return _core.Profile.named(self.name).sm_count

    @property
    def threads_per_sm(self) -> int:
        """The most threads on one multiprocessor; meaningless for a portable profile."""
        return _core.Profile.named(self.name).threads_per_sm

    @property
    def capability(self) -> tuple[int, int] | None:
        """The GPU's compute capability, if it is known."""
        return divmod(self._capability, 10) if self._capability else None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Shard:
    """Says that an array is a block of a larger one, so that it gets that block's random numbers.

    Args:
        global_shape: The shape of the whole array.
        origin: The index, in the whole array, of this block's first element.
    """

    global_shape: Sequence[int]
    origin: Sequence[int]

    def __post_init__(self) -> None:
        global_shape = _arguments.integers("the shard's global_shape", self.global_shape, 0)
        origin = _arguments.integers("the shard's origin", self.origin, 0)
        if len(origin) != len(global_shape):
            raise ValueError(
                f"the shard's origin is {origin}; it needs one entry for each axis of "
                f"global_shape, {global_shape}"
            )
        object.__setattr__(self, "global_shape", global_shape)
        object.__setattr__(self, "origin", origin)


def profile_name(profile: str | Profile) -> str:
    """Return the name to pass to the extension module, which checks it."""
    if isinstance(profile, str):
        return profile
    if isinstance(profile, Profile):
        return profile.name
    raise TypeError(f"profile is {profile!r}; it must be a name or a samedice.Profile")


def version_of(profile: str | Profile) -> str:
    """Return the PyTorch version that was named, if any."""
    named = profile._version if isinstance(profile, Profile) else ""
    return named or profile_name(profile).partition("@")[2]


def covers(profile: str | Profile, name: str) -> bool:
    """Tell whether `name` is that profile. A GPU without a version covers each of its releases."""
    wanted, found = Profile(profile_name(profile)).name, Profile(name).name
    return wanted == (found if version_of(profile) else found.partition("@")[0])


def shard_lists(shard: Shard | None) -> tuple[Sequence[int] | None, Sequence[int] | None]:
    """Return the global shape and the origin to pass to the extension module."""
    if shard is None:
        return None, None
    if isinstance(shard, Shard):
        return shard.global_shape, shard.origin
    raise TypeError(f"shard is {shard!r}; it must be a samedice.Shard or None")
