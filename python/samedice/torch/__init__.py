"""Drop-in replacements for PyTorch's dropout and cross-entropy."""

from samedice._diff.report import Report
from samedice._profile import Profile, Shard
from samedice.torch._attention import scaled_dot_product_attention
from samedice.torch._base.outputs import set_cache_limit
from samedice.torch._compare.api import compare, record
from samedice.torch._cross_entropy import CrossEntropyLoss, cross_entropy
from samedice.torch._dropout import dropout, dropout1d, dropout2d, dropout3d, dropout_add
from samedice.torch._dropout_modules import Dropout, Dropout1d, Dropout2d, Dropout3d
from samedice.torch._intercept.accelerate import accelerate
from samedice.torch._intercept.replay import replay
from samedice.torch._intercept.source import ReplayError
from samedice.torch._linear_cross_entropy import LinearCrossEntropyLoss, linear_cross_entropy
from samedice.torch._linear_divergence import linear_divergence
from samedice.torch._random import (
    bernoulli,
    exponential,
    exponential_,
    multinomial,
    normal_,
    rand,
    randint,
    randn,
    randperm,
    uniform_,
)
from samedice.torch._token_stats import (
    ExtendedTokenStats,
    TokenStats,
    linear_token_stats,
    token_stats,
)
from samedice.torch._transformers import fuse, fuse_causal_lm

__all__ = [
    "CrossEntropyLoss",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "ExtendedTokenStats",
    "LinearCrossEntropyLoss",
    "Profile",
    "ReplayError",
    "Report",
    "Shard",
    "TokenStats",
    "accelerate",
    "bernoulli",
    "compare",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "dropout_add",
    "exponential",
    "exponential_",
    "fuse",
    "fuse_causal_lm",
    "linear_cross_entropy",
    "linear_divergence",
    "linear_token_stats",
    "multinomial",
    "normal_",
    "rand",
    "randint",
    "randn",
    "randperm",
    "record",
    "replay",
    "scaled_dot_product_attention",
    "set_cache_limit",
    "token_stats",
    "uniform_",
]
