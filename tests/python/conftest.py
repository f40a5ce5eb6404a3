import os

import pytest
from hypothesis import HealthCheck, settings

# The same examples in every run. HYPOTHESIS_PROFILE=thorough searches longer, and at random.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=150, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=5000, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _seeded():
    import torch  # noqa: PLC0415 (after the options are parsed, since it is slow)

    torch.manual_seed(0)
