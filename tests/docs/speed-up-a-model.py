import torch

batch, head = torch.randn(4, 8), torch.nn.Linear(8, 16)


def model(batch):
    return torch.nn.functional.dropout(head(batch)).sum()
