"""Runs llama.cpp's converter on many models, since importing it takes longer than a tiny one.

Its arguments are llama.cpp's folder, and as JSON a list of the converter's command lines. The
models have no tokenizer, so the files get no vocabulary. A line with `--base` converts an adapter.
"""

import json
import runpy
import sys

from stoker.core.garbage import lasting_imports

sources = sys.path[0] = sys.argv[1]  # This folder's gguf.py would hide the package.

with lasting_imports():
    import convert_hf_to_gguf as converter

find_class = converter.get_model_class


def without_vocabulary(*arguments, **options):
    model_class = find_class(*arguments, **options)
    model_class.set_vocab = lambda self: self._set_vocab_none()
    return model_class


converter.get_model_class = without_vocabulary
for command_line in json.loads(sys.argv[2]):
    sys.argv[1:] = command_line
    if "--base" in command_line:
        runpy.run_path(f"{sources}/convert_lora_to_gguf.py", run_name="__main__")
    else:
        converter.main()
