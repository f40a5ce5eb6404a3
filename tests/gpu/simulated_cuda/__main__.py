"""python -m simulated_cuda -m MODULE [ARGUMENT...] runs a module on the simulated GPU."""

import os
import runpy
import sys

from . import install

install(os.environ["SAMEDICE_SIMT_EXTENSION"])
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
