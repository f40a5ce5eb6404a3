"""`python -m samedice` is the `samedice` command."""

import sys

from samedice._command.main import main

sys.exit(main())
