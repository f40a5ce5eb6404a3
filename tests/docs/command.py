import numpy as np

np.save("x.npy", np.ones((4, 64), np.float32))
