"""Drop-in replacements for PyTorch's dropout and cross-entropy."""

from samedice._profile import Profile, Shard
from samedice.torch._accelerate import accelerate
from samedice.torch._cross_entropy import CrossEntropyLoss, cross_entropy
from samedice.torch._dropout import dropout, dropout1d, dropout2d, dropout3d
from samedice.torch._dropout_modules import Dropout, Dropout1d, Dropout2d, Dropout3d
from samedice.torch._outputs import set_cache_limit

__all__ = [
    "CrossEntropyLoss",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "Profile",
    "Shard",
    "accelerate",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "set_cache_limit",
]
