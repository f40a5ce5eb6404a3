import torch
import transformers

config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)
model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(16, (2, 5))
batch = {"input_ids": tokens, "labels": tokens}
