"""`python -m repdiag`."""

import sys

from repdiag.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
