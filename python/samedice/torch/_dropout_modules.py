"""Dropout modules. Each is also an instance of PyTorch's, for code that looks for those."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from samedice import _arguments
from samedice._profile import Profile, Shard
from samedice.torch._dropout import dropout, dropout1d, dropout2d, dropout3d


class _Options:
    """Comes before a dropout module of PyTorch's among a class's bases."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        *,
        profile: str | Profile | None = None,
        shard: Shard | None = None,
        generator: torch.Generator | None = None,
        save_mask: bool = True,
    ) -> None:
        super().__init__(_arguments.probability("p", p), inplace)  # type: ignore[call-arg]
        self.profile = Profile(profile) if isinstance(profile, str) else profile
        self.shard = shard
        self.generator = generator
        self.save_mask = save_mask

    def _options(self, seed: int | None, offset: int) -> dict[str, Any]:
        return {
            "seed": seed,
            "offset": offset,
            "profile": self.profile,
            "shard": self.shard,
            "generator": self.generator,
            "save_mask": self.save_mask,
        }


class Dropout(_Options, nn.Dropout):
    """A drop-in for `torch.nn.Dropout`. The arguments are those of `dropout`.

    A seed and an offset belong to one call, so they are arguments of `forward`.
    """

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        *,
        shared_axes: int | Sequence[int] = (),
        **options: Any,
    ) -> None:
        super().__init__(p, inplace, **options)
        self.shared_axes = shared_axes

    def forward(self, input: Tensor, *, seed: int | None = None, offset: int = 0) -> Tensor:
        """Apply `dropout`."""
        options = self._options(seed, offset)
        return dropout(
            input, self.p, self.training, self.inplace, shared_axes=self.shared_axes, **options
        )


class Dropout1d(_Options, nn.Dropout1d):
    """A drop-in for `torch.nn.Dropout1d`, with the options of `Dropout`."""

    def forward(self, input: Tensor, *, seed: int | None = None, offset: int = 0) -> Tensor:
        """Apply `dropout1d`."""
        return dropout1d(input, self.p, self.training, self.inplace, **self._options(seed, offset))


class Dropout2d(_Options, nn.Dropout2d):
    """A drop-in for `torch.nn.Dropout2d`, with the options of `Dropout`."""

    def forward(self, input: Tensor, *, seed: int | None = None, offset: int = 0) -> Tensor:
        """Apply `dropout2d`."""
        return dropout2d(input, self.p, self.training, self.inplace, **self._options(seed, offset))


class Dropout3d(_Options, nn.Dropout3d):
    """A drop-in for `torch.nn.Dropout3d`, with the options of `Dropout`."""

    def forward(self, input: Tensor, *, seed: int | None = None, offset: int = 0) -> Tensor:
        """Apply `dropout3d`."""
        return dropout3d(input, self.p, self.training, self.inplace, **self._options(seed, offset))
