"""The example, on a tiny GPT-2 made here, so that nothing is downloaded."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune_distilgpt2.py"


@pytest.mark.slow
def test_trains_with_and_without_samedice(tmp_path):
    words = ["the", "same", "dice", "on", "every", "machine"]
    text = tmp_path / "text.txt"
    text.write_text(" ".join(words * 20))
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)})
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    config = transformers.GPT2Config(vocab_size=6, n_embd=64, n_layer=1, n_head=2, n_positions=32)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)

    options = ["--model", tmp_path, "--tokens=24", "--steps=60", "--output", tmp_path / "tuned"]
    command = [sys.executable, EXAMPLE, text, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    assert done.returncode == 0, done.stderr
    rows = re.findall(r"(\w+) +[\d.]+ s +\d+ MiB +([\d.]+) -> ([\d.]+)", done.stdout)
    assert [name for name, _, _ in rows] == ["PyTorch", "samedice"]
    assert all(float(last) < 0.8 * float(first) for _, first, last in rows)
    assert rows[0][1:] != rows[1][1:]  # the masks are not PyTorch's
    assert (tmp_path / "tuned" / "model.safetensors").is_file()
