"""The C compiles without a warning for every platform, and agrees with its Python mirror."""

import ctypes
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from stoker.backends.native import ops
from stoker.backends.native.kernels import build

ROOT = Path(__file__).parents[2]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
OPTIMISED = ("avx2", "arm_dotprod")
"""Each is empty on the other's processor."""


@pytest.mark.parametrize("source", build.SOURCES, ids=lambda source: source.name)
def test_the_machines_compiler_has_no_warning(tmp_path, source):
    """Some warnings come from the optimiser, which is slow, so it reads the kernels only once."""
    repeats_kernels = source.parent.name == "isa" and source.stem not in OPTIMISED
    flags = [*build.FLAGS, *WARNINGS, "-DSOURCES_HASH=0", *["-fsyntax-only"] * repeats_kernels]
    subprocess.run(["cc", *flags, "-c", source, "-o", tmp_path / "object.o"], check=True)


@pytest.mark.parametrize("target", ["aarch64-macos", "x86_64-windows-gnu", "aarch64-windows-gnu"])
def test_other_platforms_compile_with_no_warning(tmp_path, target):
    """Linking would first build each platform's C library, which takes minutes."""
    unoptimised = ["-O0", "-fno-sanitize=undefined"]  # Or zig would add checks that no wheel has.
    flags = ["-target", target, *build.FLAGS, *WARNINGS, *unoptimised, "-DSOURCES_HASH=0"]
    for source in build.SOURCES:
        subprocess.run([*build.ZIG, *flags, "-c", source, "-o", tmp_path / "object.o"], check=True)


def test_python_mirrors_the_header(tmp_path):
    facts = []
    for name, value in vars(ops).items():
        if name.isupper() and isinstance(value, int):
            facts.append(f"{name} == {value}")
        elif isinstance(value, type) and hasattr(value, "_fields_"):
            struct = name.removesuffix("Struct")
            facts.append(f"sizeof({struct}) == {ctypes.sizeof(value)}")
            for field, _ in value._fields_:
                facts.append(f"offsetof({struct}, {field}) == {getattr(value, field).offset}")
    for index, kind in enumerate(ops.KINDS):
        facts.append(f"{re.sub(r'(?<=.)(?=[A-Z])', '_', kind.__name__).upper()} == {index}")
    facts += [f"{name.upper()} == {index}" for index, name in enumerate(ops.ACTIVATIONS)]
    facts.append(f"sizeof(QuantisedRow) + 2 * sizeof(Run) == {ops.quantised_row(128).itemsize}")
    lines = [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    (source := tmp_path / "mirror.c").write_text("\n".join(['#include "ops.h"', *lines]))
    subprocess.run(["cc", "-fsyntax-only", "-I", build.FOLDER, source], check=True)


def build_hook(name, *arguments, **environment):
    code = f"import sys, hatchling.build as b; print(b.{name}(*sys.argv[1:]))"
    inherited = {key: value for key, value in os.environ.items() if key != "CC"}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=inherited | environment, text=True)


def test_zig_is_asked_for_only_without_a_usable_compiler(tmp_path):
    assert "ziglang" not in build_hook("get_requires_for_build_wheel")
    assert "ziglang" in build_hook("get_requires_for_build_wheel", PATH=str(tmp_path))
    assert "ziglang" in build_hook("get_requires_for_build_wheel", CC="false")


def test_a_wheel_built_with_no_compiler_holds_one_library_that_loads(tmp_path):
    wheel = tmp_path / build_hook("build_wheel", tmp_path, PATH=str(tmp_path)).strip()
    assert re.search(r"-py3-none-(?!any)", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        [name] = [each for each in archive.namelist() if each.endswith(build.library_name())]
        assert ctypes.CDLL(archive.extract(name, tmp_path)).stoker_kernels(b"portable C")
