import torch

weight = torch.empty(4, 8)
