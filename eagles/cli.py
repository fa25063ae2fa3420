"""What the commands share: parsing their options and reporting failures in one line."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import tyro

from eagles.errors import EaglesError

Options = TypeVar("Options")

INTERRUPTED = 130


def run_command(
    name: str,
    options_type: type[Options],
    command: Callable[[Options], None],
    arguments: Sequence[str] | None,
) -> None:
    """Runs `command` on the parsed arguments. What the library logs goes to stderr."""
    logger = logging.getLogger("eagles")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    try:
        command(tyro.cli(options_type, prog=f"eagles {name}", args=arguments))
    except (EaglesError, OSError) as error:
        sys.exit(f"eagles {name}: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
