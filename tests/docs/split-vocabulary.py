import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
clean_up = dist.destroy_process_group
group, mesh = dist.group.WORLD, dist.init_device_mesh("cpu", (1,))
hidden, target = torch.randn(4, 8), torch.arange(4)
head = weight_slice = torch.randn(50304, 8, requires_grad=True)
logits_slice = hidden @ head.T
