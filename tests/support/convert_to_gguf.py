"""Runs llama.cpp's converter on many models, since importing it takes longer than a tiny one.

Its arguments are llama.cpp's folder, and as JSON a list of the converter's command lines. The
models have no tokenizer, so the files get no vocabulary.
"""

import json
import sys

sys.path[0] = sys.argv[1]  # In place of this folder, whose gguf.py would hide the package.

import convert_hf_to_gguf as converter  # noqa: E402

find_class = converter.get_model_class


def without_vocabulary(*arguments, **options):
    model_class = find_class(*arguments, **options)
    model_class.set_vocab = lambda self: self._set_vocab_none()
    return model_class


converter.get_model_class = without_vocabulary
for command_line in json.loads(sys.argv[2]):
    sys.argv[1:] = command_line
    converter.main()
