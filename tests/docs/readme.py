import torch

x = hidden = batch = torch.randn(4, 8)
head = torch.nn.Linear(8, 16)
logits, target, step = head(hidden), torch.arange(4), 0


def model(batch):
    return torch.nn.functional.dropout(head(batch)).sum()
