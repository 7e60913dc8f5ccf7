"""The ``h5table`` command."""

import signal
import sys

from . import _core


def main() -> int:
    """Runs the command on this process's arguments, and returns its exit status."""
    # Python's handlers would intercept SIGINT and SIGPIPE before the command receives them.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command(["h5table", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
