import os
import platform
import shutil
import warnings
from functools import partial
from pathlib import Path

import pytest

from stoker.backends.native.kernels import build
from stoker.backends.native.library import KernelRunner, supported_instruction_sets
from stoker.backends.native.program import Program
from tests.kernels.machines import replayer, run_everywhere

HERE = Path(__file__).parent
SOURCES = [*build.SOURCES, HERE / "replay.c"]
SANITIZERS = ["-Og", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SIMULATION = ["-mavx2", "-mfma", "-mf16c", "-Wno-psabi", "-include", str(HERE / "simulated.h")]
ARM_ROOT = Path("/usr/aarch64-linux-gnu")


def is_here(found, what):
    """CI must have every tool. Elsewhere, the machines that need a missing one are left out."""
    if not found:
        assert not os.environ.get("CI"), f"{what} is missing"
        with warnings.catch_warnings(action="always"):
            warnings.warn(f"Some kernels go untested without {what}.", stacklevel=1)
    return found


def sanitized(compiled):
    names, flags = supported_instruction_sets(), SANITIZERS
    if is_here("AVX2" in names and Path("/usr/include/simde").exists(), "SIMDe on AVX2"):
        names, flags = ["portable C", "AVX2", "AVX-VNNI", "AVX-512 VNNI"], flags + SIMULATION
    program = compiled("sanitized", ["cc"], flags)
    return {f"{name}, sanitized": replayer([program, name, "3"]) for name in names}


def emulated(compiled):
    if platform.machine() in ("arm64", "aarch64"):
        return {}
    found = shutil.which("qemu-aarch64") and (ARM_ROOT / "lib" / "libc.so.6").exists()
    if not is_here(found, "qemu-user or libc6-arm64-cross"):
        return {}
    # The wheel's target. For a static program, zig would first take minutes to compile musl.
    program = compiled("arm", [*build.ZIG, "-target", "aarch64-linux-gnu.2.17"], [])
    qemu = ["qemu-aarch64", "-L", ARM_ROOT]
    processors = {"Arm dot product": "neoverse-n1", "portable C": "cortex-a72"}
    return {
        f"{name} on {cpu}": replayer([*qemu, "-cpu", cpu, program, name, "2"])
        for name, cpu in processors.items()
    }


@pytest.fixture(scope="session")
def machines(made_once):
    """The first is the portable path on one thread."""

    def compiled(name, compiler, flags):
        return made_once(name, lambda path: build.build(path, SOURCES, compiler, flags))

    runners = {"reference": KernelRunner(1, "portable C")}
    runners |= {name: KernelRunner(4, name) for name in supported_instruction_sets()}
    here = {name: partial(Program.run, runner=runner) for name, runner in runners.items()}
    return here | sanitized(compiled) | emulated(compiled)


@pytest.fixture(scope="session")
def run(machines):
    return partial(run_everywhere, machines)
