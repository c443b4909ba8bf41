"""The `narrowcast` command. It runs in this process, where it can call engines in Python."""

import os
import signal
import sys

from narrowcast import _core


def main() -> None:
    # As in a native program, a closed pipe and Ctrl-C end the process at once, and quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.run_command_line([os.fsencode(word) for word in sys.argv[1:]]))


if __name__ == "__main__":
    main()
