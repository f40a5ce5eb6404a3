import torch

import samedice as sd
