"""Standard input and command lines, where Windows differs."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from typing import BinaryIO


def take_standard_input() -> BinaryIO:
    """For a thread to wait on. Everything else in the process then finds an empty input.

    On Windows, loading a library such as NumPy's touches standard input, and hangs for as long as
    another thread is reading the same pipe.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return pipe


def command_line(words: Sequence[str]) -> str:
    """Quoted for the user's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
