"""The parts of torch.cuda that the tests use: generators, streams, events and graphs."""

import contextlib
import functools
import struct
import time
import types

import torch

from samedice import Profile, _core

# So few processors that a small tensor makes PyTorch's random kernels loop.
PROPERTIES = types.SimpleNamespace(
    name="simulated GPU",
    multi_processor_count=2,
    max_threads_per_multi_processor=2048,
    major=9,
    minor=0,
    L2_cache_size=1 << 12,
)
PROFILE = Profile.cuda(
    PROPERTIES.multi_processor_count,
    PROPERTIES.max_threads_per_multi_processor,
    torch.__version__,
    capability=(PROPERTIES.major, PROPERTIES.minor),
)
now = types.SimpleNamespace(stream=None, graph=None, waiting_is_an_error=False)


def host_waits(reason):
    if now.graph is not None or now.waiting_is_an_error:
        raise RuntimeError(f"called a synchronizing CUDA operation: {reason}")


def submit(work):
    """Run something that the device would, and keep it if a graph is being captured."""
    graph, now.graph = now.graph, None
    try:
        result = work()
    finally:
        now.graph = graph
    if graph is not None:
        graph.nodes.append(work)
    return result


class Generator(torch.Generator):
    """A seed and an offset, as on a GPU. It is also a source for samedice's replay on the CPU."""

    device = torch.device("cuda", 0)
    profile = PROFILE.name
    position = (0, 0)

    def manual_seed(self, seed):
        self.position = (seed % 2**64, 0)
        return self

    def initial_seed(self):
        host_waits("older releases refuse initial_seed() in a capture, and newer ones freeze it")
        return self.position[0]

    def get_offset(self):
        return self.position[1]

    def set_offset(self, offset):
        self.position = (self.position[0], offset)

    def get_state(self):
        return torch.frombuffer(bytearray(struct.pack("QQ", *self.position)), dtype=torch.uint8)

    def set_state(self, state):
        self.position = struct.unpack("QQ", bytes(state.tolist()))

    def samples(self, *_):
        return None

    def reserve(self, increment):
        seed, offset = self.position
        self.position = (seed, offset + increment)
        return seed, offset


class Stream:
    def __init__(self):
        self.cuda_stream = id(self)

    def wait_stream(self, other):
        pass


class Event:
    def __init__(self, enable_timing=False):
        self.time = None

    def record(self):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return (end.time - self.time) * 1000


class CUDAGraph:
    def __init__(self):
        self.nodes = []

    def replay(self):
        for node in self.nodes:
            node()


@contextlib.contextmanager
def stream(chosen):
    before, now.stream = now.stream, chosen
    try:
        yield
    finally:
        now.stream = before


@contextlib.contextmanager
def graph(captured):
    """Unlike a real capture, this also runs the work; the generator does not keep what it drew."""
    generator = torch.cuda.default_generators[0]
    position, now.graph = generator.position, captured
    try:
        with stream(Stream()):
            yield
    finally:
        generator.position, now.graph = position, None


def _on_the_null_stream(on_cuda):
    def checked(options, device, stream, *arrays):
        assert stream == now.stream.cuda_stream, "a kernel is not on the current stream"
        return on_cuda(options, device, 0, *arrays)

    return checked


def _submitting(function):
    return lambda *arguments: submit(functools.partial(function, *arguments))


def install():
    now.stream = Stream()
    replacements = {
        "_initialized": True,
        "_lazy_init": lambda: None,
        "_exchange_device": lambda index: 0,
        "_maybe_exchange_device": lambda index: 0,
        "_sleep": lambda cycles: None,
        "reset_peak_memory_stats": lambda: None,
        "memory_allocated": lambda: 0,
        "max_memory_allocated": lambda: 0,
        "is_available": lambda: True,
        "is_bf16_supported": lambda *_: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "default_generators": (Generator(),),
        "get_device_properties": lambda device=None: PROPERTIES,
        "synchronize": lambda device=None: host_waits("synchronize()"),
        "set_sync_debug_mode": lambda mode: setattr(now, "waiting_is_an_error", mode == "error"),
        "current_stream": lambda device=None: now.stream,
        "is_current_stream_capturing": lambda: now.graph is not None,
        **{each.__name__: each for each in (Stream, Event, CUDAGraph, stream, graph)},
    }
    for name, value in replacements.items():
        for module in (torch.cuda, torch.cuda.random):
            if hasattr(module, name):
                setattr(module, name, value)

    for name, value in list(vars(_core).items()):
        if hasattr(value, "on_cuda"):
            value.on_cuda = _on_the_null_stream(value.on_cuda)
        elif callable(value) and not isinstance(value, type):
            setattr(_core, name, _submitting(value))
