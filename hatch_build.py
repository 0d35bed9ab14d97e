"""Compiles the kernels whenever a wheel is built, and so in every install from source.

STOKER_WHEEL_TARGET, which scripts/build_wheels.py sets, builds for another platform with zig.
"""

import os
import runpy
import sys
import sysconfig
import tempfile
from functools import cached_property
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

KERNELS = "stoker/backends/native/kernels"
ZIGLANG = "ziglang>=0.15,<0.18"
tools = runpy.run_path(str(Path(__file__).parent / "src" / KERNELS / "build.py"))


class KernelsHook(BuildHookInterface):
    @cached_property
    def system_compiler(self):
        return None if "STOKER_WHEEL_TARGET" in os.environ else tools["system_compiler"]()

    def dependencies(self):
        # It takes 400 MB, so it is asked for only where it is needed.
        return [] if self.system_compiler else [ZIGLANG]

    def initialize(self, version, build_data):
        compiler, name = self.system_compiler or tools["ZIG"], tools["library_name"]()
        tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if sys.platform == "darwin":  # Python's own platform may be older, or have two processors.
            tag = next(platform_tags())
        if target := os.environ.get("STOKER_WHEEL_TARGET"):
            system, triple, tag = target.split()
            compiler, name = [*compiler, "-target", triple], tools["library_name"](system)
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")

        self.scratch = tempfile.TemporaryDirectory()
        library = Path(tools["FOLDER"] if version == "editable" else self.scratch.name, name)
        tools["build_library"](library, compiler)
        if version != "editable":
            build_data["force_include"][str(library)] = f"{KERNELS}/{name}"

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
