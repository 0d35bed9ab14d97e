"""OpenVINO's CPU kernels under a graph and a page table of our own."""

import sys

# Importing OpenVINO reports usage to Google Analytics. Without this module it uses a silent stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

from stoker.backends.openvino.exported import load_exported  # noqa: E402
from stoker.backends.openvino.loading import load_safetensors  # noqa: E402

__all__ = ["load_exported", "load_safetensors"]
