"""Reading a LoRA adapter from a PEFT folder or a GGUF file."""

from pathlib import Path

from stoker.core.errors import ModelError
from stoker.formats.gguf import read_gguf
from stoker.formats.gguf_lora import read_gguf_lora
from stoker.formats.lora import Lora
from stoker.formats.peft import read_peft


def read_adapter(path: Path) -> Lora:
    """Refuses what is not implemented. It needs no base, and reads no weights."""
    lora = read_peft(path) if path.is_dir() else read_gguf_lora(read_gguf(path))
    if not lora.updates:
        raise ModelError(f"{lora.file} holds no LoRA matrices. Save the adapter again.")
    return lora
