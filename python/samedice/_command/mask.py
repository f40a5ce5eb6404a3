"""`samedice mask`: writes what a kernel under test should produce."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

import samedice as sd
from samedice import _arguments, _arrays, _core
from samedice._arrays import Array
from samedice._command import attention, dumps, options

# The options that each operation takes, beyond those that all do.
_OPTIONS = {
    "dropout": ("p", "input", "key", "packed", "inplace"),
    **{f"{kernel}_attention": ("p", "packed") for kernel in attention.KERNELS},
    "rand": ("low", "high"),
    "randn": (),
    "randint": ("low", "high"),
    "bernoulli": ("p",),
}
_MOST_DIMENSIONS = 8
# Whoever opens such a file would take the .npy header for data.
_RAW_SUFFIXES = (".bin", ".bits", ".dat", ".mask", ".raw")
_OTHER_FORMATS = {*dumps.FORMAT_SUFFIXES, *dumps.TEXT_SUFFIXES, *_RAW_SUFFIXES, ".json"} - {".npy"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("-o", "--out", "--output", type=Path, required=True, help="the .npy file to write")
    add("--op", choices=_OPTIONS, default="dropout", help="default: dropout, whose mask is written")
    add("--shape", type=options.sizes, help="such as 4,64; by default that of --input")
    add("-p", "--p", type=float, help="the probability of dropping; for bernoulli, of a 1")
    add("--seed", type=options.integer, required=True, help="as given to torch.manual_seed")
    add(
        "--offset", type=options.integer, default=0, help="on a device, a multiple of 4; default: 0"
    )
    add("--profile", type=options.profile, default="portable", help="default: portable; see info")
    add("--dtype", type=options.dtype, help="the tensor's type, which a GPU's mask depends on")
    add("--input", type=Path, help="write dropout's output for this tensor, not the mask")
    add("--key", help="which tensor of --input, if it holds several")
    add("--packed", action="store_true", help="write the mask as one bit an element")
    add("--inplace", action="store_true", help="as PyTorch's dropout with inplace=True")
    add("--low", help="the lower bound of rand or randint; default: 0")
    add("--high", help="the upper bound, which is never drawn; default for rand: 1")
    add("--global-shape", type=options.sizes, help="write only a block of a tensor of this shape")
    add("--origin", type=options.sizes, help="where that block starts")


def _check(arguments: argparse.Namespace) -> None:
    def given(name: str) -> bool:
        value = getattr(arguments, name)
        return value is not None and value is not False

    for name in sorted({name for names in _OPTIONS.values() for name in names}):
        if given(name) and name not in _OPTIONS[arguments.op]:
            raise ValueError(f"--{name} does not apply to --op {arguments.op}")
    needed = "p" if "p" in _OPTIONS[arguments.op] else {"randint": "high"}.get(arguments.op)
    if needed and not given(needed):
        raise ValueError(f"--op {arguments.op} needs --{needed}")
    if given("input") == given("shape"):
        raise ValueError("give one of --shape and --input")
    if given("input") and given("packed"):
        raise ValueError("--packed is for a mask, but with --input the output is written")
    if given("global_shape") != given("origin"):
        raise ValueError("--global-shape and --origin go together")
    if given("key") and not given("input"):
        raise ValueError("--key needs --input")
    if arguments.op == "dropout" and arguments.dtype not in (None, *_arrays.FLOAT_NAMES):
        floats = ", ".join(_arrays.FLOAT_NAMES)
        raise ValueError(f"--dtype is {arguments.dtype}; dropout's tensor has one of {floats}")
    if given("p"):
        _arguments.probability("--p", arguments.p)
    if arguments.out.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"--out is {arguments.out}; only .npy is written, so name it that way")


def _check_rank(name: str, shape: tuple[int, ...], arguments: argparse.Namespace) -> None:
    if len(shape) > _MOST_DIMENSIONS:
        raise ValueError(f"{name} has {len(shape)} dimensions; the most is {_MOST_DIMENSIONS}")
    whole = arguments.global_shape
    if whole is not None and len(whole) != len(shape):
        raise ValueError(
            f"--global-shape is {list(whole)}; it needs as many sizes as {name}: {len(shape)}"
        )


def _dropout(arguments: argparse.Namespace, place: dict[str, Any]) -> tuple[Array, str]:
    """Return what to write, and the tensor's type."""
    if arguments.input is not None:
        tensor = dumps.read_input(arguments.input, arguments.key, arguments.dtype)
        _check_rank(str(arguments.input), tensor.values.shape, arguments)
        dtype = arguments.dtype or tensor.dtype
        if arguments.dtype is None and (dtype not in _arrays.FLOAT_NAMES or tensor.form == "text"):
            held = "text" if tensor.form == "text" else dtype
            raise ValueError(f"{arguments.input} holds {held}; pass --dtype with a floating type")
        with np.errstate(all="ignore"):  # a narrower type overflows, as it would on a device
            x = tensor.values.astype(_arrays.dtype("the tensor", dtype))
        return sd.dropout(x, arguments.p, bernoulli_noise=arguments.inplace, **place)[0], dtype
    dtype = arguments.dtype or "float32"
    shard = place["shard"] or sd.Shard(arguments.shape, [0] * len(arguments.shape))
    spec = (arguments.p, arguments.profile, 0, arguments.inplace, shard.global_shape, shard.origin)
    chosen = _core.DropoutOptions(*spec, place["seed"], place["offset"])
    bits = np.empty(_core.dropout_mask_bytes(arguments.shape, chosen), np.uint8)
    # With a shard, the strides play no part.
    _core.dropout_mask(_core.Layout(dtype, arguments.shape, shard.origin), bits, chosen)
    return _as_asked(bits, arguments), dtype


def _as_asked(bits: Array, arguments: argparse.Namespace) -> Array:
    if arguments.packed:
        return bits
    kept = np.unpackbits(bits, count=math.prod(arguments.shape), bitorder="little")
    return kept.view(np.bool_).reshape(arguments.shape)


def _attention(arguments: argparse.Namespace, seed: int, offset: int) -> tuple[Array, int]:
    """Return a fused kernel's mask, and the offset's increment."""
    shape, kernel = arguments.shape, arguments.op.removesuffix("_attention")
    if len(shape) != 4:
        raise ValueError(f"--shape is {list(shape)}; it must be batch, heads, queries and keys")
    place = arguments.global_shape or shape, arguments.origin or [0] * 4
    call = attention.block_call(kernel, arguments.p, *place, shape, seed, offset)
    bits = attention.packed_mask(math.prod(shape), *call)
    return _as_asked(bits, arguments), _core.softmax_dropout_increment(*call)


def _bound(arguments: argparse.Namespace, name: str, default: int) -> Any:
    text = getattr(arguments, name)
    read = options.integer if arguments.op == "randint" else float
    try:
        return default if text is None else read(text)
    except ValueError:
        raise ValueError(f"--{name} is {text!r}; it is no bound for {arguments.op}") from None


def _drawn(arguments: argparse.Namespace, seed: int, offset: int) -> tuple[Array, int]:
    """Return what to write, and the offset's increment."""
    profile = arguments.profile
    shard = arguments.global_shape and sd.Shard(arguments.global_shape, arguments.origin)
    place: dict[str, Any] = {"seed": seed, "offset": offset, "profile": profile, "shard": shard}
    low, high = _bound(arguments, "low", 0), _bound(arguments, "high", 1)
    operation, dtype, shape = arguments.op, arguments.dtype, arguments.shape
    if operation == "dropout":
        values, dtype = _dropout(arguments, place)
        operation += "_inplace" if arguments.inplace else ""
        if dtype == "bfloat16":  # moves the offset alike, and naming it would need ml_dtypes
            dtype = "float16"
    elif operation == "rand":
        values = sd.rand(shape, dtype=dtype, low=low, high=high, **place)
    elif operation == "randn":
        values = sd.randn(shape, dtype=dtype, **place)
    elif operation == "randint":
        values = sd.randint(low, high, shape, dtype=dtype, **place)
    else:
        values = sd.bernoulli(arguments.p, shape, dtype=dtype, **place)

    whole = arguments.global_shape or shape or values.shape
    bounds = {"low": low, "high": high} if operation == "randint" else {}
    increment = sd.offset_increment(operation, whole, profile=profile, dtype=dtype, **bounds)
    if arguments.op == "dropout" and arguments.p in (0, 1):  # F.dropout then draws nothing
        increment = 0
    return values, increment


def run(arguments: argparse.Namespace) -> int:
    """Write the file, and print where the offset then stands."""
    _check(arguments)
    if arguments.shape is not None:
        _check_rank("--shape", arguments.shape, arguments)
    seed, offset = _arguments.seed_and_offset(arguments.seed, arguments.offset)
    fused = arguments.op.endswith("_attention")
    values, increment = (_attention if fused else _drawn)(arguments, seed, offset)
    profile = "any GPU" if fused and arguments.profile.startswith("portable") else arguments.profile
    if values.dtype.name == "bfloat16":  # which .npy cannot name
        values = values.astype(np.float32)
    with arguments.out.open("wb") as file:
        np.save(file, values)
    result = {
        "file": str(arguments.out),
        "shape": list(values.shape),
        "dtype": values.dtype.name,
        "profile": profile,
        "next_offset": (offset + increment) % _arguments.UINT64_LIMIT,
    }
    summary = "wrote {file}: {dtype} {shape} from {profile}; the next offset is {next_offset}"
    print(json.dumps(result) if arguments.json else summary.format(**result))
    return 0
