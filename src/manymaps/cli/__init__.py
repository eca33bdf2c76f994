"""The `manymaps` command. Results go to stdout, and progress and notes to stderr."""

import gc
import logging
import os
import signal
import sys

# Importing them adds their commands.
from manymaps.cli import check, exchange, exhibits, nestings, query, running  # noqa: F401
from manymaps.cli.app import app
from manymaps.errors import InputError, RunError


def main() -> None:
    """Run the command line. It exits with 2 for wrong input, and with 1 for any other error."""
    gc.set_threshold(100_000)  # at Python's default, a quarter of start-up goes to collections
    notes = logging.getLogger("manymaps")
    notes.addHandler(logging.StreamHandler())
    notes.setLevel(logging.INFO)
    notes.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as cleanly as for Ctrl-C
    try:
        app(prog_name="manymaps")
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # or Python spends most of a second collecting what it is about to drop
