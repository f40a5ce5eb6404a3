"""Fuses a tiny model of every language model class in transformers, and compares it with itself.

Run it with `make test-models`, or with the names of some model types. It fails if one differs.
"""

import collections
import contextlib
import sys
import warnings

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

import samedice.torch as st
from training import counting

KINDS = {
    "causal": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "masked": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "sequence-to-sequence": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "vision-language, on text": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
CLASSES = 211
LAYERS = "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth"
WIDTHS = (
    "hidden_size d_model n_embd dim emb_dim embedding_size intermediate_size ffn_dim d_ff d_inner "
    "encoder_ffn_dim decoder_ffn_dim moe_intermediate_size shared_expert_intermediate_size "
    "shared_intermediate_size ffn_hidden_size hidden_dim word_embed_proj_dim embed_dim lru_width "
    "expert_ffn_hidden_size intermediate_size_mlp prefix_dense_intermediate_size d_embed"
)
HEADS = (
    "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads attention_heads num_kv_heads"
)
OTHERS = {"num_experts": 8, "num_local_experts": 8, "n_routed_experts": 8, "n_group": 1}
OTHERS |= {"num_experts_per_tok": 2, "topk_group": 1, "moe_topk": 2, "zero_expert_num": 2}
OTHERS |= {"vocab_size_per_layer_input": CLASSES, "num_kv_shared_layers": 0, "chunk_size": 8}
OTHERS |= {"rotary_dim": 8, "expand": 2}
UNSET = {"pad_token_id": 1, "decoder_start_token_id": 1, "head_dim": 32, "num_key_value_heads": 2}
UNSET |= {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1, "n_group": 1}
OTHERS |= {"mamba_chunk_size": 8, "mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_ssm": 128}
SPECIAL = {
    "axk2": {"n_group": 2},
    "esm": {"vocab_size": CLASSES},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "xlnet": {"d_head": 32},
    "xlstm": {"embedding_dim": 64},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(given, layers, wide):
    """Make a configuration's values small."""
    values, depth = (
        dict(given),
        max(
            given.get(name) or 0
            for name in LAYERS.split()
            if isinstance(given.get(name, 0), (int, type(None)))
        ),
    )
    for name, value in given.items():
        if isinstance(value, dict) and ("model_type" in value or name.endswith("config")):
            values[name] = shrunk(value, layers, wide)
        elif isinstance(value, list) and len(value) == depth > 0:
            values[name] = value[:layers]
        elif type(value) is not int:
            if value is None and name in UNSET:
                values[name] = UNSET[name]
        elif name in LAYERS.split():
            values[name] = min(value, layers)
        elif name in WIDTHS.split():
            values[name] = 256 if wide else 64
        elif name in HEADS.split():
            values[name] = 2
        elif name == "head_dim" and "qk_rope_head_dim" not in given:
            values[name] = 128 if wide else 32 if layers == 2 else value
        elif name in OTHERS and value > 0:
            values[name] = OTHERS[name]
        elif name.endswith("vocab_size") and value > CLASSES:
            values[name] = CLASSES
        elif name.endswith(("token_id", "token_index")) and value >= CLASSES:
            values[name] = 1 + value % 7
    return values


def tiny(kind):
    """Return a model and a batch that it accepts, or None."""
    tokens = torch.randint(10, CLASSES - 10, (2, 8))
    batch = {"input_ids": tokens, "labels": tokens.index_fill(1, torch.tensor([3]), -100)}
    for layers, wide in ((2, False), (4, False), (2, True), (6, False), (64, False)):
        with contextlib.suppress(Exception):  # any size may be one that this class refuses
            values = shrunk(kind.config_class().to_dict(), layers, wide)
            config = kind.config_class.from_dict(values | SPECIAL.get(values["model_type"], {}))
            config.use_cache = False
            config.decoder_start_token_id = 1
            with torch.device("meta"):
                if sum(each.numel() for each in kind(config).parameters()) > 3e7:
                    continue
            model = kind(config).train()
            for name, tensor in model.state_dict().items():
                if name.endswith("bias") and tensor.is_floating_point():
                    tensor.normal_(std=0.1)
            results(model, batch)  # some models rebuild themselves in their first call
            if (found := results(model, batch))[0].isfinite().all():
                return model, batch, found
    return None


def results(model, batch):
    torch.manual_seed(0)
    output = model(**batch)
    learnt = [each for each in model.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(output.loss.sum(), learnt, materialize_grads=True)
    return output.loss.detach(), torch.cat([each.flatten() for each in gradients]), output.logits


def verdict(kind):
    if (made := tiny(kind)) is None:
        return "not built", ""
    plain, batch, expected = made
    try:
        fused = st.fuse(plain)
    except TypeError as error:
        return "refused", str(error)
    with warnings.catch_warnings(record=True) as caught, counting() as calls:
        warnings.simplefilter("always")
        found = results(fused, batch)
    said = [str(each.message) for each in caught if "samedice" in str(each.message)]
    for got, wanted in zip(found, expected, strict=True):
        if not torch.allclose(got, wanted, 0, 1e-4 * wanted.nan_to_num(0, 0, 0).abs().max().item()):
            return "WRONG", "the results differ"
    if said:
        return "warned", said[0]
    return ("fused", "") if calls["rows_backward"] else ("WRONG", "no fused call, and no warning")


def main(wanted):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    counts, seen = collections.defaultdict(collections.Counter), set()
    for group, mapping in KINDS.items():
        for model_type, name in mapping.items():
            if name not in seen and (not wanted or model_type in wanted):
                seen.add(name)
                torch.manual_seed(0)
                found, why = verdict(getattr(transformers, name, None))
                counts[group][found] += 1
                if found != "fused":
                    print(f"{found}: {model_type} ({group}) {why}", flush=True)
    for group, each in counts.items():
        print(group, dict(each))
    return any(each["WRONG"] for each in counts.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
