"""The command line, from the program that this package brings."""

import os
import signal
import sys

from ._connection import binary


def main() -> None:
    """Becomes the `stockade` program."""
    # Python ignores these, and that would reach every command in a sandbox.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(binary(), ["stockade", *sys.argv[1:]])


if __name__ == "__main__":
    main()
