"""Builds a wheel for each platform, on any one machine, by cross-compiling with zig.

usage: python scripts/build_wheels.py [FOLDER]
It needs the `build` package. A wheel serves every Python, as its library does not link to one.
"""

import os
import subprocess
import sys
from pathlib import Path

TARGETS = (  # sys.platform, zig's name for the target, and the wheel's platform tag
    "linux x86_64-linux-gnu.2.17 manylinux_2_17_x86_64",
    "linux aarch64-linux-gnu.2.17 manylinux_2_17_aarch64",
    "darwin x86_64-macos.11.0 macosx_11_0_x86_64",
    "darwin aarch64-macos.11.0 macosx_11_0_arm64",
    "win32 x86_64-windows-gnu win_amd64",
    "win32 aarch64-windows-gnu win_arm64",
)

if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "dist"
    for target in TARGETS:
        subprocess.run(
            [sys.executable, "-m", "build", "--wheel", "-o", folder, Path(__file__).parents[1]],
            env=os.environ | {"STOKER_WHEEL_TARGET": target},
            check=True,
        )
