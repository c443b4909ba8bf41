"""The `narrowcast` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path

from narrowcast import _core


def main() -> None:
    # Python ignores it, and the program would inherit that and complain about `| head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = Path(_core.__file__).parent / "bin" / "narrowcast"
    os.execv(program, ["narrowcast", *sys.argv[1:]])


if __name__ == "__main__":
    main()
