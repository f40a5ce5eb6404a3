import torch

import samedice.torch as st


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 8)

    def forward(self, batch):
        return torch.nn.functional.dropout(super().forward(batch.to(self.weight.device))).sum()


batch = torch.randn(4, 8)
