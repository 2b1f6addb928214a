"""`python train.py ARGS` is `yolojax train ARGS`."""

import sys

from yolojax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
