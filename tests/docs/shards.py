import torch

import samedice as sd
import samedice.torch as st

batches, model = torch.randn(2, 4, 8), torch.nn.Dropout()
