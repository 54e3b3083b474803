"""``python -m torsor_pyg`` is the ``torsor`` command, in the form that ``torchrun -m`` needs."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
