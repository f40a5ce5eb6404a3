import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["numpy.md", "pytorch.md"])
def test_examples_run(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
