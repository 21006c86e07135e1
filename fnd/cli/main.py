"""The `fnd` command, and its exit status."""

import signal
import sys

from fnd.cli.commands import app
from fnd.errors import InputError, use_command_line_names


def main() -> None:
    """Exit with 0 on success, 1 if a cell failed, 2 on invalid input and 130 when interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # handle a scheduler's pre-emption like SIGINT
    try:
        with use_command_line_names():
            app(prog_name="fnd")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(2)
