"""Any causal model that transformers knows, on PyTorch."""

import os
import sys

from stoker.core.garbage import lasting_imports

# Left to itself, transformers downloads compiled kernels from the hub and runs them. Some models
# and quantisations ignore the variable, so the package that fetches them is hidden as well.
os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

with lasting_imports():
    from stoker.backends.torch.loading import load_transformers

__all__ = ["load_transformers"]
