"""`python -m yolojax` is the `yolojax` command."""

import sys

from yolojax.cli import main

if __name__ == "__main__":
    sys.exit(main())
