"""The ``torsor`` command. Each subcommand imports what it needs, so that ``--help`` does not wait for torch."""

import os
import sys
import warnings
from collections.abc import Sequence

from ._arguments import make_parser
from ._output import printable

__all__ = ["main"]

_EXTRAS = {"lightning": "train", "matplotlib": "train", "transformers": "pretrained"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = vars(make_parser().parse_args(argv))
    try:
        if "" in (sys.argv[1:] if argv is None else argv):
            raise ValueError("An argument is empty, as from a variable that is not set. Fill it in, or leave it out.")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            options.pop("command")(**options)
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        _say(" ".join(["interrupted.", *getattr(stop, "__notes__", [])]))
        return 130
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        _say(f'error: This command needs the {extra} extra. In a clone of torsor_pyg, run: pip install ".[{extra}]"')
    except (ValueError, OSError) as error:
        _say(f"error: {error}")
    else:
        return 0
    return 1


def _say(message: str) -> None:
    print(f"torsor: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
