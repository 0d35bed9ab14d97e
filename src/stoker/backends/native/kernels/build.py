"""Compiles the kernels into one shared library. It needs nothing but the standard library."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
SOURCES = sorted(FOLDER.rglob("*.c"))
# Without -ffp-contract=off, results would depend on the compiler and the instruction set.
FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing")
ZIG = (sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-g0")
"""Left alone, it would compile for the very processor that it runs on, and add debugging data."""


class CompileError(Exception):
    pass


def library_name(system: str = sys.platform) -> str:
    return "kernels." + {"win32": "dll", "darwin": "dylib"}.get(system, "so")


def sources_hash() -> int:
    return zlib.crc32(b"".join(sorted(path.read_bytes() for path in FOLDER.rglob("*.[ch]"))))


def system_compiler() -> list[str] | None:
    """`$CC`, or else the first on the PATH. None unless it can build every kernel."""
    named = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    # GCC for Windows builds the kernels, but does not align the stack for their vectors.
    names = () if sys.platform == "win32" else ("cc", "gcc", "clang")
    found = [[name] for name in names if shutil.which(name)]
    for compiler in [named] if named else found:
        if sys.platform == "darwin":  # Under Rosetta, the compiler's default is not Python's.
            compiler += ["-arch", os.uname().machine]
        with tempfile.TemporaryDirectory() as folder:
            try:
                build_library(Path(folder, library_name()), compiler, ["-O0"])
            except CompileError:
                continue
        return compiler
    return None


def build_library(target: Path, compiler: Sequence[str], flags: Sequence[str] = ()) -> None:
    position = [] if target.suffix == ".dll" else ["-fPIC", "-fvisibility=hidden"]
    build(target, SOURCES, compiler, [*position, *flags], ["-shared"])


def build(
    target: Path,
    sources: Sequence[Path],
    compiler: Sequence[str],
    flags: Sequence[str],
    link_flags: Sequence[str] = (),
) -> None:
    """Raises `CompileError` with the compiler's own words."""
    command = [*compiler, *FLAGS, f"-DSOURCES_HASH={sources_hash()}u", *flags]
    libraries = [] if target.suffix == ".dll" else ["-pthread", "-lm"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = {source: Path(folder, f"{source.stem}.o") for source in sources}
        list(pool.map(_run, ([*command, "-c", c, "-o", o] for c, o in objects.items())))
        linked = Path(folder, target.name)
        _run([*command, *link_flags, *objects.values(), *libraries, "-o", linked])
        target.unlink(missing_ok=True)  # A running server may have it mapped.
        shutil.move(linked, target)


def _run(command: Sequence[str | Path]) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except subprocess.CalledProcessError as error:
        raise CompileError(f"{shlex.join(map(str, command))} failed:\n{error.stderr}") from None
    except OSError as error:
        raise CompileError(f"{command[0]} cannot be run: {error.strerror}.") from None
