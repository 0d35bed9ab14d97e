"""Whether the installed llama.cpp has a GPU to run on, found without loading it in this process."""

import importlib.util
import logging
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

_GPU_LIBRARY = re.compile(r"(lib)?ggml-(?!base|blas|cpu|rpc)")
"""ggml has a library for each kind of device, such as libggml-cuda.so."""
_PROBE = """
from stoker.core.extras import require_llama_cpp
require_llama_cpp()
from stoker.backends.llamacpp.native import list_gpus
raise SystemExit(not list_gpus())
"""
_PROBE_SECONDS = 60


def llama_cpp_has_gpu() -> bool:
    return _built_for_a_gpu() and _finds_a_gpu()


def _built_for_a_gpu() -> bool:
    package = importlib.util.find_spec("llama_cpp")
    if not (package and package.origin):
        return False
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or Path(package.origin).with_name("lib")
    return any(_GPU_LIBRARY.match(library.name) for library in Path(folder).glob("*"))


@cache
def _finds_a_gpu() -> bool:
    """A process of its own asks, since a GPU's runtime is large, and a broken one may abort."""
    try:
        subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        log.warning(
            "llama.cpp is built for a GPU, but finds none or does not start, so it is not "
            "preferred. `--device gpu` gives the reason."
        )
        return False
    return True
