import torch

import samedice.torch as st


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(8, 64, bias=False), torch.nn.Dropout(0.1)
        st.normal_(self.linear.weight, seed=1)

    def forward(self, batch):
        return self.dropout(self.linear(batch.to(self.linear.weight))).square().mean()


batch = st.randn(4, 8, seed=2)
