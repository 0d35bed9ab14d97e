"""A folder as transformers reads it: offline, with every weight, and running no code unasked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.formats.checkpoint import WRAPPERS
from stoker.formats.files import fingerprint_files, read_json, require_file
from stoker.formats.weight_files import (
    adapter_files,
    has_safetensors,
    mention_unused_files,
    pickle_files,
    refuse_adapter,
    safetensors_files,
    some,
)

log = logging.getLogger(__name__)

_TRUST = "If you trust its source, pass --trust-model-code."


class TransformersCheckpoint:
    def __init__(self, folder: Path, *, trusted: bool) -> None:
        self._folder = folder
        self._trusted = trusted
        if not transformers.utils.is_peft_available():  # With it, transformers applies one.
            refuse_adapter(folder)
        pickled = not has_safetensors(folder) and any(folder.glob("pytorch_model*.bin"))
        weights = pickle_files(folder) if pickled else safetensors_files(folder)
        weights += map(require_file, adapter_files(folder))
        mention_unused_files(folder, weights)
        self._safetensors = weights[0].suffix == ".safetensors"
        if not trusted and any(path.suffix != ".safetensors" for path in weights):
            raise ModelError(
                f"The weights in {folder} are pickled, and reading a pickle can run code. {_TRUST}"
            )
        self._check_code()
        self.config = self._read_config()
        self.fingerprint = fingerprint_files(
            [*weights, folder / "config.json", *folder.glob("*.py")]
        )

    def count_parameters(self) -> int:
        """Without reading or allocating any."""
        with self._explained(), torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(
                self._read_config(), trust_remote_code=self._trusted
            )
        return sum(parameter.numel() for parameter in model.parameters())

    def load(self, dtype: torch.dtype, device: torch.device) -> Any:
        with self._explained():
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                self._folder,
                config=self.config,
                dtype=dtype,
                local_files_only=True,
                trust_remote_code=self._trusted,
                use_safetensors=self._safetensors,
                key_mapping=dict.fromkeys(WRAPPERS, ""),
                ignore_mismatched_sizes=True,  # Reported below, by name.
                output_loading_info=True,
            )
            self._check(report)
            return model.to(device).eval()

    def _check_code(self) -> None:
        settings = read_json(self._folder / "config.json")
        kind = settings.get("model_type")
        known = isinstance(kind, str) and kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        has_code = "AutoModelForCausalLM" in (settings.get("auto_map") or {})
        if not known and not has_code:
            raise UnsupportedModelError(
                f"transformers {transformers.__version__} has no causal language model of the "
                f"type {kind!r}. Upgrade it, or serve the model as a GGUF file or a plug-in."
            )
        if has_code and not self._trusted:
            if not known:
                raise ModelError(f"The model in {self._folder} runs Python of its own. {_TRUST}")
            log.info("transformers' %s runs in place of the model's own Python. %s", kind, _TRUST)

    def _read_config(self) -> Any:
        with self._explained():
            config = transformers.AutoConfig.from_pretrained(
                self._folder, local_files_only=True, trust_remote_code=self._trusted
            )
        # The kernels that it was trained with may not exist here. None takes the default.
        config._attn_implementation = config._experts_implementation = None
        # This key could name other files than those that were checked for pickles.
        vars(config).pop("transformers_weights", None)
        return config

    def _check(self, report: dict[str, Any]) -> None:
        """transformers fills in such weights at random, and the model then talks nonsense."""
        faults = {
            "are missing": report["missing_keys"],
            "have the wrong shape": [name for name, *_ in report["mismatched_keys"]],
        }
        for fault, names in faults.items():
            if names:
                raise ModelError(
                    f"The weights in {self._folder} do not match its config.json. These {fault}: "
                    f"{some(names)}. Use the config that belongs to these weights."
                )
        if unused := report["unexpected_keys"]:
            log.warning("The model does not use these of its weights: %s.", some(unused))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except SafetensorError as error:
            raise ModelError(
                f"The weights in {self._folder} are damaged or cut short ({error}). Download them "
                "again."
            ) from None
        except Exception as error:
            log.debug("transformers failed.", exc_info=True)
            reason = " ".join(str(error).split())[:400]
            raise ModelError(
                f"transformers cannot load {self._folder}: {type(error).__name__}: {reason} "
                "(--log-level debug shows more.)"
            ) from None
