"""Where log lines go, and how they look."""

import logging


def configure_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
    logging.getLogger("stoker").setLevel(level.upper())
