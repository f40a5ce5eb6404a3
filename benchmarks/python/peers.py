"""Time samedice against NumPy, randomgen, MKL and JAX, on one core.

Each peer gets every fast way that it has, and its best is printed: a choice of generators and
methods, memory that was used before wherever it takes an output, and for JAX compiled code.
"""

import ctypes
import functools
import importlib.metadata
import itertools
import os
import platform
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import randomgen

import samedice as sd

COUNT = 1 << 22
P = 0.1
# The mean and standard deviation of each kind of work's result. Dropout's input is all ones.
MOMENTS = {
    "32-bit words": (2**31, 2**32 / 12**0.5),
    "uniform, f32": (0.5, 12**-0.5),
    "normal, f32": (0, 1),
    "integers below 1000": (499.5, 1000 / 12**0.5),
    "dropout, f32": (1, (P / (1 - P)) ** 0.5),
}
WORDS, UNIFORM, NORMAL, INTEGERS, DROPOUT = MOMENTS
Ways = Iterator[tuple[str, str, Callable[[], Any]]]  # the work, the way's name, and its step

ones, floats = np.ones(COUNT, np.float32), np.ones(COUNT, np.float32)
integers, flags = np.ones(COUNT, np.int32), np.ones(COUNT, np.bool_)


def samedice_ways() -> Ways:
    """Yield ours, in the default profile."""
    yield WORDS, "", lambda: sd.philox(COUNT)
    yield UNIFORM, "", lambda: sd.rand(COUNT, seed=0, out=floats)
    yield NORMAL, "", lambda: sd.randn(COUNT, seed=0, out=floats)
    yield INTEGERS, "", lambda: sd.randint(0, 1000, COUNT, seed=0, out=integers)
    yield DROPOUT, "", lambda: sd.dropout(ones, P, seed=0, out=floats)[0]


def masked(keep: Any) -> Any:
    """Finish a dropout from its decisions."""
    return np.multiply(np.multiply(ones, keep, out=floats), np.float32(1 / (1 - P)), out=floats)


def generator_ways(name: str, bits: Any) -> Ways:
    """Yield what NumPy's `Generator` does with a source of 64-bit words."""
    rng = np.random.Generator(bits)

    def words() -> Any:
        return bits.random_raw(COUNT // 2).view(np.uint32)

    yield WORDS, name, words
    yield UNIFORM, name, lambda: rng.random(dtype=np.float32, out=floats)
    yield NORMAL, name, lambda: rng.standard_normal(dtype=np.float32, out=floats)
    yield INTEGERS, name, lambda: rng.integers(1000, size=COUNT, dtype=np.int32)
    yield DROPOUT, name, lambda: masked(np.greater_equal(words(), int(P * 2**32), out=flags))


def numpy_ways() -> Ways:
    """Yield NumPy's own generators."""
    for name in ("Philox", "PCG64DXSM", "SFC64"):
        yield from generator_ways(name, getattr(np.random, name)(0))


def randomgen_ways() -> Ways:
    """Yield randomgen's counter-based generators, and its quickest others."""
    for name in ("Philox", "AESCounter", "Xoshiro256", "Romu", "SFMT"):
        yield from generator_ways(name, getattr(randomgen, name)(0))


def mkl_ways() -> Ways:
    """Yield MKL's Philox4x32-10, through its C interface. On AMD it picks its generic code."""
    if platform.machine() != "x86_64":
        return
    files = importlib.metadata.files("mkl") or []
    mkl = ctypes.CDLL(str(next(f for f in files if f.name.startswith("libmkl_rt.so")).locate()))
    stream = ctypes.c_void_p()
    assert mkl.vslNewStream(ctypes.byref(stream), 16 << 20, 0) == 0  # VSL_BRNG_PHILOX4X32X10

    def draw(function: str, method: int, out: Any, *more: Any) -> Any:
        address = ctypes.c_void_p(out.ctypes.data)
        assert getattr(mkl, function)(method, stream, COUNT, address, *more) == 0
        return out

    def dropout() -> Any:
        drawn = draw("viRngUniformBits", 0, integers.view(np.uint32))
        return masked(np.greater_equal(drawn, int(P * 2**32), out=flags))

    unit = ctypes.c_float(0), ctypes.c_float(1)
    yield WORDS, "", functools.partial(draw, "viRngUniformBits", 0, integers.view(np.uint32))
    yield UNIFORM, "", functools.partial(draw, "vsRngUniform", 0, floats, *unit)
    for method, name in ((1, "Box-Muller"), (2, "inverse CDF")):
        yield NORMAL, name, functools.partial(draw, "vsRngGaussian", method, floats, *unit)
    yield INTEGERS, "", functools.partial(draw, "viRngUniform", 0, integers, 0, 1000)
    yield DROPOUT, "", dropout


def jax_ways() -> Ways:
    """Yield JAX's generators. Each step donates its last result, so that memory is reused."""
    import jax  # noqa: PLC0415 (its thread pool must see one core)

    jax.config.update("jax_threefry_partitionable", False)  # a quarter of the time on a CPU
    shape, x = (COUNT,), jax.numpy.ones(COUNT, np.float32)
    functions: dict[str, Callable[[Any, Any], Any]] = {
        WORDS: lambda key, _: jax.random.bits(key, shape, np.uint32),
        UNIFORM: lambda key, _: jax.random.uniform(key, shape),
        NORMAL: lambda key, _: jax.random.normal(key, shape),
        INTEGERS: lambda key, _: jax.random.randint(key, shape, 0, 1000),
        DROPOUT: lambda key, x: jax.numpy.where(
            jax.random.bits(key, shape, np.uint32) >= np.uint32(P * 2**32), x / (1 - P), 0
        ),
    }

    def step_of(function: Callable[[Any, Any], Any], key: Any, emitters: bool) -> Callable[[], Any]:
        options = {"xla_cpu_use_fusion_emitters": emitters}
        compiled = jax.jit(
            lambda _, *args: function(*args),
            donate_argnums=0,
            keep_unused=True,
            compiler_options=options,
        )
        last = jax.numpy.zeros_like(jax.eval_shape(function, key, x))

        def step() -> Any:
            nonlocal last
            last = compiled(last, key, x).block_until_ready()
            return last

        return step

    for name in ("threefry2x32", "threefry4x32", "philox4x32", "rbg"):
        for (work, function), emitters in itertools.product(functions.items(), (True, False)):
            yield work, name, step_of(function, jax.random.key(0, impl=name), emitters)


def main() -> None:
    """Check every way, time them in turns, and print each library's best."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    libraries = {
        "samedice": samedice_ways,
        "numpy": numpy_ways,
        "randomgen": randomgen_ways,
        "mkl": mkl_ways,
        "jax": jax_ways,
    }
    ways = [(library, *way) for library, its_ways in libraries.items() for way in its_ways()]
    for library, work, name, step in ways:
        mean, deviation = MOMENTS[work]
        sample = np.array(step(), np.float64)
        assert sample.size == COUNT
        errors = sample.mean() - mean, sample.std() - deviation
        assert max(map(abs, errors)) < 0.01 * deviation, (library, work, name)
    rounds = [[timeit.timeit(step, number=1) for *_, step in ways] for _ in range(5)]
    best = [min(times) for times in zip(*rounds, strict=True)]

    def cell(library: str, work: str) -> str:
        timed = zip(best, ways, strict=True)
        seconds, name = min((time, way[2]) for time, way in timed if way[:2] == (library, work))
        return f"{1e9 * seconds / COUNT:.2f}" + (f" ({name})" if name else "")

    present = list(dict.fromkeys(way[0] for way in ways))
    titles = [f"{name} {importlib.metadata.version(name)}" for name in present[1:]]
    print(f"{sd.info()['isa']}, one core, {COUNT} elements; ns an element\n")
    print("| Work | samedice |", " | ".join(titles), "|\n|---|" + "--:|" * len(present))
    for work in MOMENTS:
        print(f"| {work} |", " | ".join(cell(library, work) for library in present), "|")


if __name__ == "__main__":
    main()
