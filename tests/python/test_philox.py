import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some

import oracles
import samedice as sd

words = some.sampled_from([0, 2**32 - 2, 2**32 - 1]) | some.integers(0, 2**32 - 1)


def test_known_answers():
    assert list(sd.philox(4)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    ones = sd.philox(4, key=[2**32 - 1] * 2, counter=np.full(4, 2**32 - 1, np.uint32))
    assert list(ones) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@given(
    some.integers(0, 300),
    some.tuples(words, words),
    some.tuples(words, words, words, words),
    some.sampled_from([7, 10]),
)
def test_matches_the_definition(count, key, counter, rounds):
    start = sum(word << 32 * i for i, word in enumerate(counter))
    numbers = [start + block for block in range((count + 3) // 4)]
    counters = [[number >> 32 * i & 0xFFFFFFFF for number in numbers] for i in range(4)]
    expected = oracles.philox_blocks(counters, key, rounds).ravel()[:count]

    def draw(dtype):
        out = sd.philox(count, key=key, counter=counter, rounds=rounds, dtype=dtype)
        assert out.dtype == dtype
        return out

    np.testing.assert_array_equal(draw("uint32"), expected)
    np.testing.assert_array_equal(draw(np.int32), expected.view(np.int32))
    np.testing.assert_array_equal(draw("float32"), (expected & 0x7FFFFF) * 2.0**-23)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("count", -1, ValueError),
        ("count", 1.5, TypeError),
        ("key", (1,), ValueError),
        ("key", (0, 2**32), ValueError),
        ("key", 7, TypeError),
        ("counter", (0, 0, 0, -1), ValueError),
        ("rounds", 8, ValueError),
        ("dtype", "float64", TypeError),
        ("dtype", "nonsense", TypeError),
    ],
)
def test_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=name):
        sd.philox(**{"count": 4, name: value})
