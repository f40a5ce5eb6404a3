"""Our replay of this GPU, on the CPU and on the GPU itself, against what PyTorch draws on it.

On the simulated GPU, PyTorch's side is our CPU replay: that rehearses these tests and no more.
"""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import samedice.torch as st
from on_gpu import FLOATS, differentiate
from oracles import assert_same_bits

SEED = 2**63 + 12345
GPU = torch.cuda.get_device_properties(0)
THREADS = GPU.multi_processor_count * GPU.max_threads_per_multi_processor
PROFILE = st.Profile.cuda(
    GPU.multi_processor_count,
    GPU.max_threads_per_multi_processor,
    torch.__version__,
    capability=(GPU.major, GPU.minor),
)


def compare(program, same=assert_same_bits):
    """`program` takes a device and returns tensors. Its second run starts from a later offset."""
    torch.manual_seed(SEED)
    expected = [each.cpu() for _ in range(2) for each in program("cuda")]
    offset = torch.cuda.default_generators[0].get_offset()
    for device in ("cpu", "cuda"):
        with st.replay(PROFILE, seed=SEED) as dice:
            actual = [each.cpu() for _ in range(2) for each in program(device)]
        for got, want in zip(actual, expected, strict=True):
            same(got, want)
        assert dice.offset == offset, device


def compare_dropout(function, x):
    compare(lambda device: differentiate(function, x.to(device, copy=True).requires_grad_()))


# The widest vector that divides the count is used, and 9 * THREADS makes the widest loop.
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [1000, *(9 * THREADS + extra for extra in (0, 1, 2, 4))])
def test_dropout_in_every_width(dtype, count):
    compare_dropout(lambda x: functional.dropout(x, 0.15), torch.randn(count).to(dtype))


LAYOUTS = {
    "transposed": lambda x: x.transpose(1, 3),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed and odd": lambda x: x[1:, 1:, 1:, 1:].contiguous().transpose(0, 3),
    "gaps": lambda x: x[..., ::2],
    "one element in": lambda x: x.flatten()[1:-7],
    "two elements in": lambda x: x.flatten()[2:-6],
    "four elements in": lambda x: x.flatten()[4:-4],
}
SHAPE = (2, 4, 6, THREADS // 32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_in_every_layout(dtype, layout):
    x = torch.randn(SHAPE).to(dtype)
    compare_dropout(lambda x: functional.dropout(LAYOUTS[layout](x), 0.9), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_of_channels(dtype):
    compare_dropout(lambda x: functional.dropout2d(x, 0.3), torch.randn(30, 50, 2, 3).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_in_place(dtype):
    x = torch.randn(SHAPE).to(dtype)

    def program(device):
        leaf = x.to(device, copy=True).requires_grad_()
        out, grad = differentiate(lambda x: functional.dropout(x * 1, 0.3, inplace=True), leaf)
        return out, grad + 0  # a replay's gradient has +0 for -0 here, as docs/profiles.md says

    compare(program)


def test_native_dropout_and_its_mask():
    x = torch.randn(SHAPE)
    x[0, 0, 0, :40] = torch.inf
    compare(lambda device: torch.native_dropout(x.to(device), 0.5, True))


COUNT = 4 * THREADS + 77
DRAWS = {
    "rand": lambda **like: torch.rand(COUNT, **like),
    "uniform_": lambda **like: torch.empty(COUNT, **like).uniform_(-2, 3),
    "transposed": lambda **like: torch.empty(33, 50, **like).t().uniform_(),
    "bernoulli": lambda **like: torch.empty(COUNT, **like).bernoulli_(0.3),
    "bernoulli each": lambda **like: torch.bernoulli(torch.rand(1001, **like)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DRAWS)
def test_distributions(dtype, name):
    compare(lambda device: [DRAWS[name](device=device, dtype=dtype)])


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (torch.uint8, 0, 200),
        (torch.int32, -7, 1000),
        (torch.int64, 0, 2**28 - 1),
        (torch.int64, 0, 2**28),
        (torch.int64, -(2**50), 2**50),
    ],
)
def test_randint(dtype, low, high):
    compare(lambda device: [torch.randint(low, high, (COUNT,), dtype=dtype, device=device)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_randn(dtype):
    def close(actual, expected):  # the GPU's sine and cosine are approximations
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)

    compare(lambda device: [torch.randn(COUNT, dtype=dtype, device=device)], close)


def near(actual, expected):  # the GPU's logarithms are approximations
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["exponential_", "log_normal_"])
def test_approximate_distributions(name, dtype):
    compare(lambda device: [getattr(torch.empty(COUNT, dtype=dtype, device=device), name)()], near)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (5, False), (200, True)])
def test_multinomial(count, replacement):
    weights = torch.rand(7, 300)
    compare(lambda device: [weights.to(device).multinomial(count, replacement)])


@pytest.mark.parametrize("n", [9, 3000, 30084])
def test_randperm(n):
    compare(lambda device: [torch.randperm(n, device=device)])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_attention(dtype, masked):
    """With values of the identity and even weights, the result shows the mask."""
    even, eye = torch.zeros(2, 3, 40, 64), torch.eye(64).repeat(2, 3, 1, 1)
    open_kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

    def program(device):
        tensors = [each.to(device, dtype) for each in (even, eye, eye)]
        mask = torch.ones(40, 64, dtype=torch.bool, device=device).tril() if masked else None
        with sdpa_kernel(open_kernels):
            out = functional.scaled_dot_product_attention(*tensors, mask, 0.1)
        return [out != 0, functional.dropout(out, 0.5) != 0]  # the second shows the layout

    compare(program)
