import torch
import transformers

hidden, head = torch.randn(2, 5, 8), torch.nn.Linear(8, 16, bias=False)
logits, advantages = head(hidden), torch.randn(2, 4)
labels = tokens = torch.randint(16, (2, 5))
config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
