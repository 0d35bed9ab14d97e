"""Any causal model that transformers knows, on PyTorch."""

import os

# Left to itself, transformers downloads compiled kernels from the hub and runs them.
os.environ["USE_HUB_KERNELS"] = "NO"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from stoker.backends.torch.loading import load_transformers

__all__ = ["load_transformers"]
