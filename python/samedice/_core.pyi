"""The extension module. An array is a NumPy array or an unused DLPack capsule."""

import enum
from collections.abc import Sequence
from typing import Literal, TypeAlias

from typing_extensions import Self

from samedice._info import Info

_Array: TypeAlias = object

def info() -> Info: ...
def memory_of(
    name: str, array: _Array
) -> tuple[int, str, tuple[int, ...], tuple[int, ...], bool]: ...
def advise_huge_pages(array: _Array) -> None: ...
def cuda_workspace_bytes(rows: int, classes: int) -> int: ...
def philox(out: _Array, key: Sequence[int], counter: Sequence[int], rounds: int) -> None: ...

class Profile:
    @staticmethod
    def named(name: str) -> Profile: ...
    @staticmethod
    def cuda(sm_count: int, threads_per_sm: int, torch_version: str) -> Profile: ...
    @staticmethod
    def names() -> list[str]: ...
    @staticmethod
    def capability_of(name: str) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def family(self) -> Literal["portable", "cuda", "ascend"]: ...
    @property
    def sm_count(self) -> int: ...
    @property
    def threads_per_sm(self) -> int: ...

class Layout:
    def __init__(self, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> None: ...

class _Options:
    def on_cuda(
        self, device: int, stream: int, random_state: _Array | None, workspace: _Array | None
    ) -> Self: ...

class DropoutOptions(_Options):
    def __init__(
        self,
        p: float,
        profile: str,
        shared_axes: int = 0,
        bernoulli_noise: bool = False,
        global_shape: Sequence[int] | None = None,
        origin: Sequence[int] | None = None,
        seed: int = 0,
        offset: int = 0,
        storage_offset: int = 0,
    ) -> None: ...

def dropout(input: _Array, out: _Array, mask: _Array | None, options: DropoutOptions) -> None: ...
def dropout_add(
    input: _Array,
    bias: _Array | None,
    residual: _Array | None,
    out: _Array,
    mask: _Array | None,
    options: DropoutOptions,
) -> None: ...
def dropout_backward(grad: _Array, mask: _Array, out: _Array, options: DropoutOptions) -> None: ...
def dropout_backward_redrawn(
    grad: _Array, input: Layout, out: _Array, options: DropoutOptions
) -> None: ...
def dropout_mask(input: Layout, mask: _Array, options: DropoutOptions) -> None: ...
def dropout_mask_bytes(shape: Sequence[int], options: DropoutOptions) -> int: ...
def dropout_offset_increment(input: Layout, options: DropoutOptions) -> int: ...
def dropout_safe_increment(input: Layout, options: DropoutOptions) -> int: ...

class AttentionKernel(enum.Enum):
    math = 0
    flash = 1
    efficient = 2

class DivergenceOptions(_Options):
    def __init__(
        self,
        beta: float,
        logit_scale: float,
        softcap: float | None,
        teacher_logit_scale: float,
        teacher_softcap: float | None,
    ) -> None: ...

class SoftmaxDropoutOptions(_Options):
    def __init__(
        self,
        p: float,
        profile: str,
        kernel: AttentionKernel,
        weights: Layout,
        origin: Sequence[int] | None = None,
        diagonal: int | None = None,
        seed: int = 0,
        offset: int = 0,
    ) -> None: ...

def softmax_dropout(
    scores: _Array,
    grad: _Array | None,
    mask: _Array | None,
    summaries: _Array,
    options: SoftmaxDropoutOptions,
) -> None: ...
def softmax_dropout_mask(scores: Layout, bits: _Array, options: SoftmaxDropoutOptions) -> float: ...
def softmax_dropout_increment(scores: Layout, options: SoftmaxDropoutOptions) -> int: ...
def count_differences(
    input: Layout,
    options: DropoutOptions | SoftmaxDropoutOptions,
    seen: _Array,
    known: _Array,
    offsets: _Array,
    counts: _Array,
) -> None: ...

class RandomOptions(_Options):
    def __init__(
        self,
        profile: str,
        global_shape: Sequence[int] | None,
        origin: Sequence[int] | None,
        seed: int,
        offset: int,
    ) -> None: ...

def uniform(out: _Array, low: float, high: float, options: RandomOptions) -> int: ...
def normal(out: _Array, mean: float, std: float, options: RandomOptions) -> int: ...
def randint(out: _Array, low: int, last: int, options: RandomOptions) -> int: ...
def exponential(out: _Array, rate: float, options: RandomOptions) -> int: ...
def multinomial(out: _Array, weights: _Array, replacement: bool, options: RandomOptions) -> int: ...
def multinomial_workspace_bytes(weights: int, samples: int, replacement: bool) -> int: ...
def randperm(out: _Array, options: RandomOptions) -> int: ...
def randperm_increment(n: int, profile: str) -> int: ...
def randperm_workspace_bytes(n: int) -> int: ...

class Law(enum.Enum):
    gamma = 0
    poisson = 1
    binomial = 2
    geometric = 3
    cauchy = 4
    log_normal = 5

def variates(
    out: _Array, law: Law, first: _Array, second: _Array | None, options: RandomOptions
) -> int: ...
def bernoulli(out: _Array, p: float, options: RandomOptions) -> int: ...
def bernoulli_each(out: _Array, p: _Array, options: RandomOptions) -> int: ...

class CrossEntropyOptions(_Options):
    def __init__(
        self,
        ignore_index: int,
        reduction: str,
        label_smoothing: float,
        z_loss: float,
        logit_scale: float,
        softcap: float | None,
        divisor: float | None,
        class_axis: int,
    ) -> None: ...

def cross_entropy(
    logits: _Array,
    target: _Array,
    weight: _Array | None,
    options: CrossEntropyOptions,
    loss: _Array,
    z_loss: _Array | None = None,
    grad: _Array | None = None,
    summaries: _Array | None = None,
) -> None: ...
def cross_entropy_backward(
    logits: _Array,
    target: _Array,
    weight: _Array | None,
    options: CrossEntropyOptions,
    upstream: _Array,
    grad: _Array,
    summaries: _Array | None = None,
) -> None: ...
def summarize_rows(
    stats: bool,
    logits: _Array,
    target: _Array,
    weight: _Array | None,
    options: CrossEntropyOptions,
    slice: tuple[int, int],
    summaries: _Array,
) -> None: ...
def rows_results(
    stats: bool,
    summaries: _Array,
    target: _Array,
    weight: _Array | None,
    options: CrossEntropyOptions,
    classes: int,
    results: list[_Array],
) -> None: ...
def rows_backward(
    stats: bool,
    logits: _Array,
    target: _Array,
    weight: _Array | None,
    options: CrossEntropyOptions,
    slice: tuple[int, int],
    summaries: _Array,
    upstream: list[_Array],
    grad: _Array,
) -> None: ...
def divergence(
    backward: bool,
    logits: _Array,
    teacher_logits: _Array,
    summaries: _Array,
    teacher_summaries: _Array,
    pull: _Array,
    per_row: _Array,
    options: DivergenceOptions,
) -> None: ...
