"""Records what PyTorch's own random kernels return on this GPU. It needs nothing but PyTorch.

    python record.py FOLDER

writes one small file, named after the GPU and the release. Put it in samedice's tests/hardware/.

A stored probe is replayed by its name, so never change one: add another.
"""

import argparse
import ctypes
import functools
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

SEED = 2**63 + 12345
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
LARGE, CHOICE = "Tensors above 2 GiB", "Which attention kernel runs"
_SAMPLES, _MOST_BITS = 24, 1 << 14


class Place(NamedTuple):
    """Where a probe runs, and the sizes that depend on the GPU."""

    device: str
    threads: int  # in the largest grid of PyTorch's random kernels
    large_bytes: int


class Probe(NamedTuple):
    """Without a tolerance, every bit must be the same. Integers and masks always must."""

    rule: str
    run: Callable[[Place], Sequence[Tensor]]
    tolerance: float | None = None  # both absolute and relative
    offset_only: bool = False  # the values are kept for whoever works out their rule
    in_python: bool = False  # so only the same release can replay it


def _numbers(at: Place, *shape: int, dtype: torch.dtype = torch.float32, salt: int = 0) -> Tensor:
    """Return scrambled numbers in (-1, 1), none of them 0, that are exact in every type."""
    i = torch.arange(torch.Size(shape).numel(), device=at.device) + salt * 7919
    return ((i * (i % 8191 + 40503) % 65521 % 128 * 2 - 127) / 128).to(dtype).view(shape)


def _dropout(
    at: Place, dtype: torch.dtype, p: float, view: Callable[[Tensor], Tensor], extra: int = 0
) -> list[Tensor]:
    # Nine times the threads take the widest vectors into a second pass.
    x = view(_numbers(at, 9 * at.threads + extra, dtype=dtype)).requires_grad_()
    out = functional.dropout(x, p)
    return [out, *torch.autograd.grad(out, x, x)]


def _noise(at: Place, dtype: torch.dtype, function: Callable[[Tensor], Tensor]) -> list[Tensor]:
    x = _numbers(at, 2, 3 * at.threads, 1, 2, dtype=dtype)
    out = function(x)
    return [out, out > 0]


def _dropout_probes() -> Iterator[tuple[str, Probe]]:
    def probe(rule: str, *arguments: Any) -> Probe:
        return Probe(rule, lambda at: _dropout(at, *arguments))

    def noise(rule: str, dtype: torch.dtype, function: Callable[[Tensor], Tensor]) -> Probe:
        # The float32 scale's last bit is not settled for every release.
        return Probe(rule, lambda at: _noise(at, dtype, function), 2 * torch.finfo(dtype).eps)

    views: dict[str, Callable[[Tensor], Tensor]] = {
        "with gaps": lambda x: x[::2],
        "transposed": lambda x: x.view(-1, 96).t(),
        "transposed and odd": lambda x: x[: (len(x) // 33 - 1 | 1) * 33].view(-1, 33).t(),
        "channels last": lambda x: x.view(-1, 4, 6, 8).permute(0, 3, 1, 2),
        "one element in": lambda x: x[1:-7],
        "two elements in": lambda x: x[2:-6],
    }
    others: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
        "in place": ("In-place dropout", lambda x: functional.dropout(x, 0.15, inplace=True)),
        "of channels": ("Feature and alpha dropout", lambda x: functional.dropout2d(x, 0.15)),
    }
    for name, dtype in TYPES.items():
        for extra in (0, 1, 2, 4):
            rule = "Dropout of every width, beyond the grid's first pass, at p = 0.15"
            yield f"dropout {name} +{extra}", probe(rule, dtype, 0.15, lambda x: x, extra)
        for kind, (rule, function) in others.items():
            yield f"dropout {name} {kind}", noise(rule, dtype, function)
    for name in ("f32", "bf16"):
        for kind, view in views.items():
            yield f"dropout {name} {kind}", probe("Strided dropout", TYPES[name], 0.9, view)
    alpha = functools.partial(functional.alpha_dropout, p=0.15, training=True)
    yield "alpha dropout", noise("Feature and alpha dropout", torch.float32, alpha)


def _distribution_probes() -> Iterator[tuple[str, Probe]]:
    def probe(rule: str, dtype: torch.dtype, draw: Callable[[Tensor], Tensor], **how: Any) -> Probe:
        def run(at: Place) -> list[Tensor]:
            return [draw(torch.empty(4 * at.threads + 77, dtype=dtype, device=at.device))]

        return Probe(rule, run, **how)

    def ramp(x: Tensor) -> Tensor:
        return (torch.arange(len(x), device=x.device) % 129 / 128).to(x.dtype)

    exact: dict[str, Callable[[Tensor], Tensor]] = {
        "`rand`": lambda x: x.uniform_(),
        "`uniform_` with bounds": lambda x: x.uniform_(-2, 3),
        "`bernoulli_(p)`": lambda x: x.bernoulli_(0.3),
        "`bernoulli` with a tensor": lambda x: torch.bernoulli(ramp(x)),
        "`random_`": lambda x: x.random_(),
    }
    # The GPU's logarithm, sine and tangent are approximations.
    close: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
        "`randn`": (lambda x: x.normal_(), 1e-5),
        "`exponential_`": (lambda x: x.exponential_(2), 1e-5),
        "`log_normal_`": (lambda x: x.log_normal_(0, 1), 1e-5),
        "`geometric_`": (lambda x: x.geometric_(0.1), 0),
        "`cauchy_`": (lambda x: x.cauchy_(), 1e-3),
        "`rrelu`": (lambda x: functional.rrelu(ramp(x) - 0.75, training=True), 1e-6),
    }
    for name, dtype in TYPES.items():
        for rule, draw in exact.items():
            yield f"{rule} {name}".replace("`", ""), probe(rule, dtype, draw)
        for rule, (draw, tolerance) in close.items():
            bound = max(tolerance, torch.finfo(dtype).eps)
            yield f"{rule} {name}".replace("`", ""), probe(rule, dtype, draw, tolerance=bound)
    yield (
        "rand transposed",
        probe("`rand`", torch.float32, lambda x: x[77:].view(-1, 8).t().uniform_()),
    )
    for dtype, high in ((torch.uint8, 200), (torch.int32, 1000), (torch.int64, 2**28 - 1)):
        draw = functools.partial(Tensor.random_, to=high)
        yield f"randint below {high}", probe("`randint`", dtype, draw)
    for high in (2**28, 2**50):
        draw = functools.partial(Tensor.random_, to=high)
        yield f"randint below {high}", probe("`randint`", torch.int64, draw)

    def gumbel(x: Tensor) -> Tensor:
        return functional.gumbel_softmax(ramp(x)[77:].view(-1, 4))

    yield "gumbel_softmax", probe("`gumbel_softmax`", torch.float32, gumbel, tolerance=1e-4)
    truncated = functools.partial(torch.nn.init.trunc_normal_, std=0.25)
    how = {"tolerance": 1e-4, "in_python": True}
    yield "trunc_normal_", probe("`trunc_normal_`", torch.float32, truncated, **how)


def _sampling_probes() -> Iterator[tuple[str, Probe]]:
    def sample(count: int, replacement: bool, classes: int, at: Place) -> list[Tensor]:
        weights = _numbers(at, 5 * at.threads // classes, classes).abs()
        # Among all the rows, some near-tie would go another way.
        return [weights.multinomial(count, replacement)[-7:]]

    for call in ((1, False, 300), (5, False, 300), (130, True, 30)):
        name = f"multinomial of {call[0]}"
        yield name, Probe("`multinomial`", functools.partial(sample, *call))
    for n in (9, 3000, 30083, 30084):
        run = functools.partial(lambda n, at: [torch.randperm(n, device=at.device)], n)
        yield f"randperm of {n}", Probe("`randperm`", run)


class Attention(NamedTuple):
    """A call whose result shows the mask: its weights are even, and its values the identity."""

    dtype: str
    masked: bool = False
    p: float = 0.1
    causal: bool = False

    def arguments(self, device: str) -> tuple[Any, ...]:
        """Return those of scaled_dot_product_attention."""
        like: dict[str, Any] = {"dtype": TYPES[self.dtype], "device": device}
        query = torch.zeros(2, 3, 64 if self.causal else 40, 64, **like).requires_grad_()
        eye = torch.eye(64, **like).repeat(2, 3, 1, 1)
        mask = torch.ones(40, 64, dtype=torch.bool, device=device).tril(9) if self.masked else None
        return query, eye, eye, mask, self.p, self.causal


def _attention_probes() -> Iterator[tuple[str, Probe]]:
    def attend(kernel: SDPBackend, call: Attention, at: Place) -> list[Tensor]:
        with sdpa_kernel(kernel):
            out = functional.scaled_dot_product_attention(*call.arguments(at.device))
        return [out != 0, out, functional.dropout(out, 0.5) != 0]  # the last shows the layout

    half, causal = Attention("f16"), Attention("bf16", causal=True)
    masked = Attention("bf16", masked=True)
    for kernel, rule, calls in (
        ("FLASH", "The flash mask", (half, causal)),
        ("EFFICIENT", "The memory-efficient mask", (Attention("f32"), masked, causal)),
        ("CUDNN", "The offset after cuDNN's attention", (Attention("bf16", p=0.125),)),
    ):
        for call in calls:
            run = functools.partial(attend, getattr(SDPBackend, f"{kernel}_ATTENTION"), call)
            name = f"{kernel.lower()} {call.dtype}" + " masked" * call.masked
            tolerance = max(1e-5, torch.finfo(TYPES[call.dtype]).eps)
            yield name + " causal" * call.causal, Probe(rule, run, tolerance, kernel == "CUDNN")


def _bert_step(dtype: torch.dtype, padded: bool, at: Place) -> list[Tensor]:
    """Two of BERT's layers and its masked-word loss, with its dropouts in their places."""
    batch, length, heads, width, words = max(at.threads // 8192, 2), 64, 2, 128, 100
    salts = iter(range(100))

    def linear(x: Tensor, outputs: int) -> Tensor:
        weight = _numbers(at, outputs, x.shape[-1], dtype=dtype, salt=next(salts))
        return functional.linear(x, weight / 8)

    def norm(x: Tensor) -> Tensor:
        return functional.layer_norm(x, (width,))

    def split(x: Tensor) -> Tensor:
        return x.view(batch, length, heads, -1).transpose(1, 2)

    ids = torch.arange(batch * length, device=at.device).view(batch, length) * 37 % words
    seen = (ids % 9 != 4).view(batch, 1, 1, length).repeat(1, 1, length, 1) if padded else None
    table = _numbers(at, words, width, dtype=dtype, salt=next(salts)).requires_grad_()
    x = functional.dropout(norm(functional.embedding(ids, table)), 0.1)
    for _ in range(2):
        query, key, value = (split(linear(x, width)) for _ in range(3))
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            mixed = functional.scaled_dot_product_attention(query, key, value, seen, 0.1)
        x = norm(x + functional.dropout(linear(mixed.transpose(1, 2).flatten(2), width), 0.1))
        x = norm(x + functional.dropout(linear(functional.gelu(linear(x, 4 * width)), width), 0.1))
    logits = linear(x, words).float().flatten(0, 1)
    losses = functional.cross_entropy(logits, ids.flatten(), reduction="none")
    loss = losses.mean()
    # The mean alone would hardly notice another mask.
    return [loss, losses - loss, *torch.autograd.grad(loss, table)]


def _large(dtype: torch.dtype, draw: Callable[[Tensor], Tensor], at: Place) -> list[Tensor]:
    count = at.large_bytes // dtype.itemsize + 8 * at.threads
    out = draw(torch.ones(count, dtype=dtype, device=at.device))
    return [out[::1009], out[-16 * at.threads :]]


def _last_probes() -> Iterator[tuple[str, Probe]]:
    for name, padded, tolerance in (("f32", True, 1e-3), ("bf16", False, 4e-2)):
        step = functools.partial(_bert_step, TYPES[name], padded)
        yield f"bert {name}", Probe("A BERT step's loss and final offset", step, tolerance)
    large: dict[str, tuple[torch.dtype, Callable[[Tensor], Tensor]]] = {
        "dropout": (torch.bfloat16, lambda x: functional.dropout(x, 0.15)),
        "dropout in place": (torch.float32, lambda x: functional.dropout(x, 0.5, inplace=True)),
        "rand": (torch.float32, lambda x: x.uniform_()),
    }
    for name, call in large.items():
        yield f"large {name}", Probe(LARGE, functools.partial(_large, *call))


PROBES = {
    name: probe
    for probes in (
        _dropout_probes,
        _distribution_probes,
        _sampling_probes,
        _attention_probes,
        _last_probes,
    )
    for name, probe in probes()
}
CHOICES = {
    f"{dtype} at {p}" + " masked" * masked: Attention(dtype, masked, p)
    for dtype in TYPES
    for p in (0.1, 0.125)
    for masked in (False, True)
}


def describe(tensor: Tensor) -> dict[str, Any]:
    """Return a tensor's digest in row-major order, some values, and all of a small mask."""
    flat = tensor.detach().contiguous().cpu().flatten()
    data = ctypes.string_at(flat.data_ptr(), flat.numel() * flat.element_size())
    first = _SAMPLES // 3
    places = [*range(first), *(len(flat) * k // _SAMPLES for k in range(first, _SAMPLES - 1)), -1]
    found = {
        "sha256": hashlib.sha256(data).hexdigest(),
        "values": (flat if len(flat) <= _SAMPLES else flat[places]).tolist(),
    }
    if flat.dtype == torch.bool and len(flat) <= _MOST_BITS:  # element i is bit i
        found["bits"] = hex(sum(bit << i for i, bit in enumerate(data)))
    return found


def run(probe: Probe, at: Place) -> Sequence[Tensor]:
    """Run a probe from an offset that is not 0. The generator has just been seeded."""
    torch.rand(1, device=at.device)
    return probe.run(at)


def _observe(probe: Probe, at: Place) -> dict[str, Any]:
    torch.manual_seed(SEED)
    outputs = [describe(each) for each in run(probe, at)]
    return {"offset": torch.cuda.default_generators[0].get_offset(), "outputs": outputs}


def _kernel_that_runs(call: Attention) -> dict[str, Any]:
    out = functional.scaled_dot_product_attention(*call.arguments("cuda"))
    node = out.grad_fn
    while node is not None:
        name = type(node).__name__
        if found := re.match("ScaledDotProduct(Flash|Efficient|Cudnn)Attention", name):
            return {"kernel": found[1].lower()}
        node = node.next_functions[0][0] if node.next_functions else None
    return {"kernel": "math"}


def main() -> int:
    """Write the file again after each probe, so that a run which is cut short leaves one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not torch.cuda.is_available() or torch.version.hip:
        sys.exit("record.py: PyTorch finds no NVIDIA GPU")
    gpu = torch.cuda.get_device_properties(0)
    rehearsal = "simulated" in gpu.name
    threads = gpu.multi_processor_count * gpu.max_threads_per_multi_processor
    at = Place("cuda", threads, 1 << 20 if rehearsal else 1 << 31)
    recording: dict[str, Any] = {
        "rehearsal": rehearsal,
        "gpu": gpu.name,
        "multiprocessors": gpu.multi_processor_count,
        "threads_per_multiprocessor": gpu.max_threads_per_multi_processor,
        "capability": [gpu.major, gpu.minor],
        "torch": str(torch.__version__),
        "cudnn": None if rehearsal else torch.backends.cudnn.version(),
        "large_bytes": at.large_bytes,
        "choices": {},
        "probes": {},
    }
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub("[^a-z0-9.]+", "-", f"{gpu.name} torch {torch.__version__}".lower())
    file, partial = folder / f"{stem}.json", folder / f"{stem}.partial"
    work = [
        ("choices", name, functools.partial(_kernel_that_runs, c)) for name, c in CHOICES.items()
    ]
    work += [("probes", name, functools.partial(_observe, p, at)) for name, p in PROBES.items()]
    failures = 0
    for part, name, observe in work:
        try:
            recording[part][name] = observe()
        except Exception as error:  # such as a kernel that this GPU lacks, or too little memory
            recording[part][name] = {"error": f"{type(error).__name__}: {error}"[:200]}
            print(f"{name}: {recording[part][name]['error']}")
            failures += 1
        partial.write_text(json.dumps(recording).replace('}, "', '},\n"') + "\n")
        partial.replace(file)
    print(f"{len(work) - failures} of {len(work)} probes are in {file}")
    return 1 if failures == len(work) else 0


if __name__ == "__main__":
    sys.exit(main())
