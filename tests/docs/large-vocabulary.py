import tempfile

import torch
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

hidden, head = torch.randn(2, 5, 8), torch.nn.Linear(8, 16, bias=False)
advantages, labels = torch.randn(2, 4), torch.randint(16, (2, 5))
config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
folder = tempfile.TemporaryDirectory()
trainer = transformers.Trainer(model, transformers.TrainingArguments(folder.name, use_cpu=True))
teacher_hidden, teacher_head = torch.randn(2, 5, 12), torch.nn.Linear(12, 16)

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
clean_up = dist.destroy_process_group
group, mesh = dist.group.WORLD, dist.init_device_mesh("cpu", (1,))
states, target = torch.randn(4, 8), torch.arange(4)
weight_slice = torch.randn(50304, 8, requires_grad=True)
logits_slice = states @ weight_slice.T
