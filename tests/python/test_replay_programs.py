"""Whole programs of real libraries under a replay."""

import os
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import samedice.torch as st
import train_on_ranks
import training
from training import counting, tiny_model, trainer_for, weights

pytestmark = pytest.mark.slow
BOTH_TYPES = (torch.float32, torch.float64)


def test_gpt2_writes_the_text_that_a_gpu_published(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/sample_as_a_gpu.py"))["main"]()
    assert capsys.readouterr().out.strip() == (
        "I enjoy walking with my cute dog for the rest of the day, but this had me staying in an "
        "unusual room and not going on nights out with friends (which will always be wondered for "
        "a mere minute or so at this point)."
    )


def assert_same_in_both_types(program, tolerance=1e-4):
    found = []
    for dtype in BOTH_TYPES:
        torch.manual_seed(0)
        dice = st.replay("portable", seed=3)
        found.append([each.double() for each in program(dtype, dice)])
        found[-1].append(torch.tensor(dice.offset))
        assert dice.offset > 3
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


def test_diffusers_training_step_and_sampling_loop():
    diffusers = pytest.importorskip("diffusers")

    def program(dtype, dice):
        blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["UpBlock2D"]}
        unet = diffusers.UNet2DModel(8, block_out_channels=[32], dropout=0.2, **blocks).to(dtype)
        scheduler, images = diffusers.DDPMScheduler(), torch.rand(2, 3, 8, 8).to(dtype)
        pipeline = diffusers.DDPMPipeline(unet, scheduler)
        with dice:
            noise, steps = torch.randn_like(images), torch.randint(1000, (2,))
            loss = (unet(scheduler.add_noise(images, noise, steps), steps).sample - noise).square()
            loss.mean().backward()
            unet.eval()
            sampled = [
                pipeline(generator=each, num_inference_steps=3, output_type="np").images
                for each in (None, torch.Generator().manual_seed(1))
            ]
        return loss, unet.conv_in.weight.grad, torch.from_numpy(np.stack(sampled))

    assert_same_in_both_types(program, 1e-3)


def test_timm_with_drop_path_and_mixup():
    timm, v2 = pytest.importorskip("timm"), pytest.importorskip("torchvision.transforms.v2")

    def program(dtype, dice):
        sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 8, "depth": 3, "num_heads": 2}
        rates = dict.fromkeys(("drop_path_rate", "attn_drop_rate", "patch_drop_rate"), 0.3)
        model = timm.models.VisionTransformer(num_classes=5, **sizes, **rates).to(dtype)
        images, labels = torch.rand(6, 3, 8, 8).to(dtype), torch.arange(6) % 5
        with dice:
            mix = v2.RandomChoice([v2.MixUp(num_classes=5), v2.CutMix(num_classes=5)])
            images, shares = mix(*v2.MixUp(num_classes=5)(images, labels))
            loss = torch.nn.functional.cross_entropy(model(images), shares.to(dtype))
            loss.backward()
        return loss, model.pos_embed.grad

    assert_same_in_both_types(program)


def test_grpo(tmp_path):
    trl = pytest.importorskip("trl")
    texts = []

    def reward(completions, **_):
        texts.append(completions)
        return [float(len(each)) for each in completions]

    def program(dtype, dice):
        model = tiny_model().to(dtype)
        options = {"num_generations": 2, "max_completion_length": 6, "max_steps": 2}
        args = training.arguments(tmp_path, trl.GRPOConfig, **options)
        data = training.dataset(prompt=[f"{k} {k + 1}" for k in range(8)])
        trainer = trl.GRPOTrainer(model, reward, args, data, processing_class=training.tokenizer())
        with dice, counting() as calls:
            trainer.train()
        assert calls["multinomial"]
        return [weights(model)]

    assert_same_in_both_types(program)
    assert texts[:2] == texts[2:]


def test_the_same_weights_for_any_batches_and_ranks(tmp_path):
    train, kinds = train_on_ranks.train, train_on_ranks.KINDS
    whole = {kind: train(kind, tmp_path / kind / "one", 8) for kind in kinds}
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", train_on_ranks.__file__, tmp_path]
    subprocess.run(command, check=True, timeout=600, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    for kind in kinds:
        found = torch.load(tmp_path / kind / "rank1.pt")
        found["accumulated"] = train(kind, tmp_path / "other", 2, 4)
        found["back"] = train(kind, tmp_path / "other", 8, 1, tmp_path / kind / "ddp/checkpoint-4")
        torch.testing.assert_close(found, dict.fromkeys(found, whole[kind]), rtol=0, atol=1e-5)
        assert (train(kind, tmp_path / "other", 8, follow=False) - whole[kind]).abs().max() > 1e-4


def gpu_state(seed, offset, padding=0):
    data = b"\xff" * padding + struct.pack("<QQ", seed, offset)
    return torch.tensor(list(data), dtype=torch.uint8)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: bytes(t.tolist())])
@pytest.mark.parametrize("padding", [0, 800])
def test_a_gpus_state_loads(convert, padding):
    with st.replay("h100") as dice:
        with pytest.raises(st.ReplayError, match="no seed"):
            torch.rand(3, device="cpu")
        dice.load_state_dict(convert(gpu_state(2**64 - 2, 48, padding)))
        found = torch.rand(3, device="cpu")
    assert torch.equal(found, st.rand(3, seed=-2, offset=48, profile="h100"))


@pytest.mark.parametrize(
    ("profile", "state", "words"),
    [
        ("h100", gpu_state(1, 48)[:8], "It has 8 bytes"),
        ("h100", gpu_state(1, 50), "offset 50"),
        ("h100", gpu_state(1, 48, 800).roll(1), "0xFF"),
        ("h100", gpu_state(1, 48).long(), "int64"),
        ("h100", torch.get_rng_state(), "16 bytes"),
        ("portable", gpu_state(1, 48), "that GPU's"),
    ],
)
def test_a_damaged_state_changes_nothing(profile, state, words):
    dice = st.replay(profile, 7, offset=8)
    with pytest.raises((TypeError, ValueError), match=words):
        dice.load_state_dict(state)
    assert (dice.seed, dice.offset) == (7, 8)


@pytest.mark.parametrize("rank", [None, 0, 3])
def test_a_trainer_goes_on_from_a_gpus_checkpoint(rank, tmp_path):
    def trained(dice, resume=None):
        model = tiny_model(attn_implementation="eager")
        with dice:
            trainer_for(model, tmp_path).train(resume)
        return weights(model)

    whole, checkpoint = trained(st.replay("h100", seed=42)), tmp_path / "checkpoint-2"
    # Make the file what a GPU would have written: the position is its state, and no stamp.
    with transformers.trainer_pt_utils.safe_globals():
        states = torch.load(checkpoint / "rng_state.pth")
    (checkpoint / "rng_state.pth").unlink()
    with st.replay("h100") as dice:
        torch.set_rng_state(states["cpu"])
    states |= {"cpu": torch.default_generator.get_state(), "cuda": gpu_state(42, dice.offset)}
    if rank is not None:
        states["cuda"] = [states["cuda"] if k == rank % 2 else gpu_state(42, 0) for k in range(2)]
    file = checkpoint / ("rng_state.pth" if rank is None else f"rng_state_{rank}.pth")
    torch.save(states, file)
    assert dice.offset > 0
    assert torch.equal(trained(st.replay("h100", rank=rank), checkpoint), whole)

    with pytest.raises(ValueError, match="rank is 5"):
        trained(st.replay("h100", rank=5), checkpoint)
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(ValueError, match="is damaged"):
        trained(st.replay("h100", rank=rank), checkpoint)
