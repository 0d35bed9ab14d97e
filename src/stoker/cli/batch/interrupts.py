"""Ctrl-C and SIGTERM, which both stop a job."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class SecondInterrupt(KeyboardInterrupt):
    """The user would not wait, so what became of the held work is unknown."""


@contextmanager
def holding_interrupt() -> Iterator[None]:
    """The first is raised only once the block has ended, and a second at once."""
    is_held = False

    def hold(*_: object) -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            raise SecondInterrupt
        is_held = True

    # A shell has a background job ignore Ctrl-C, and that stays so.
    numbers = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is signal.default_int_handler
    ]
    try:
        for number in numbers:
            signal.signal(number, hold)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if is_held:
            raise KeyboardInterrupt
