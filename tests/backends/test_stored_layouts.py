"""One model, in each of the ways that its checkpoint can be stored."""

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from stoker.backends import native, openvino
from stoker.backends.native.footprint import weight_bytes
from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.models.tensors import open_decoder
from stoker.models.vision.families import FAMILIES
from tests.support.architectures import CASES
from tests.support.contract import alone, load_options, median_kl, random_tokens
from tests.support.encoders import amend_json
from tests.support.models import TINY, reference_logits, write_tiny_model

TOKENS = random_tokens(80, seed=1)
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "depth": 1}
VISION |= {"num_attention_heads": 2, "num_heads": 2, "out_hidden_size": 64}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}


def write(folder, case, **changes):
    model_type, config = CASES[case]
    return write_tiny_model(folder, model_type, **config | changes)


def logits(folder, precision="full", package=native):
    options = load_options(folder / "cache", precision=precision)
    return alone(package.load_safetensors(folder, options), TOKENS)


def assert_same(folder, model, **options):
    np.testing.assert_allclose(
        logits(folder, **options), reference_logits(model, TOKENS), atol=2e-4
    )


def stored(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())


@pytest.mark.parametrize("original_names", [True, False])
@pytest.mark.parametrize(
    ("outer", "case"),
    [
        ("gemma3", "gemma3"),
        ("gemma4", "gemma4-small"),
        ("mistral3", "ministral3"),
        ("mistral3", "mistral"),
        ("qwen3_5", "qwen3.5"),
        ("qwen3_5_moe", "qwen3.5-moe"),
        ("qwen3_vl", "qwen3"),
    ],
)
def test_the_text_part_of_a_multimodal_model(tmp_path, caplog, outer, case, original_names):
    inner, config = CASES[case]
    if outer == "qwen3_vl":
        inner, config = "qwen3_vl_text", config | {"rope_parameters": MROPE}
    torch.manual_seed(0)
    configuration = transformers.AutoConfig.for_model(
        outer, text_config=TINY | config | {"model_type": inner}, vision_config=VISION
    )
    model = transformers.AutoModelForImageTextToText.from_config(configuration).eval()
    model.save_pretrained(tmp_path, save_original_format=original_names)
    with caplog.at_level("INFO", "stoker"):
        assert_same(tmp_path, model)
    assert ("only its language model is served" in caplog.text) == (outer not in FAMILIES)


@pytest.mark.parametrize("case", ["mixtral", "qwen3-moe", "granite4", "qwen3.5-moe", "lfm2-moe"])
def test_experts_as_transformers_holds_them(tmp_path, case):
    model = write(tmp_path / "original", case)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert any(name.endswith("experts.gate_up_proj") for name in stored(tmp_path))
    assert_same(tmp_path, model)


def test_tensors_that_transformers_leaves_unused_are_too(tmp_path):
    for case, name in [
        ("qwen3.5", "mtp.fc.weight"),
        ("gemma4-small", "model.layers.3.self_attn.k_proj.weight"),
    ]:
        model = write(folder := tmp_path / case, case)
        safetensors.torch.save_file(
            stored(folder) | {name: torch.ones(2, 2)}, folder / "model.safetensors"
        )
        assert_same(folder, model)


FP8 = {
    "blocks of 128, the last ones short": ("weight_scale_inv", (128, 128), "fp8"),
    "blocks of 16": ("weight_scale_inv", (16, 16), "fp8"),
    "one scale": ("weight_scale_inv", None, "fp8"),
    "rows": ("weight_scale", (1, 999), "compressed-tensors"),
}


@pytest.mark.parametrize("kind", FP8)
@pytest.mark.parametrize("case", ["qwen3", "qwen3-moe"])
def test_fp8(tmp_path, case, kind):
    suffix, block, method = FP8[kind]
    write(tmp_path, case, hidden_size=160, intermediate_size=272)
    weights, widened = stored(tmp_path), stored(tmp_path)
    for name in [name for name in weights if name.endswith("proj.weight")]:
        rows, inputs = weights[name].shape
        scales = spread = torch.rand([]) + 0.5
        if block:
            scales = torch.rand(-(-rows // block[0]), -(-inputs // block[1])) + 0.5
            spread = torch.kron(scales, torch.ones(block))[:rows, :inputs]
        weights[name] = (weights[name] / spread).to(torch.float8_e4m3fn)
        widened[name] = weights[name].float() * spread
        weights[name.replace("weight", suffix)] = scales
        weights[name.replace("weight", "activation_scale")] = torch.ones([])
    safetensors.torch.save_file(widened, tmp_path / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = reference_logits(model, TOKENS)
    del model  # It maps the file.
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    amend_json(
        tmp_path / "config.json",
        quantization_config={"quant_method": method, "format": "float-quantized"},
    )
    np.testing.assert_allclose(logits(tmp_path), expected, atol=5e-4)


@pytest.mark.parametrize(
    ("scales", "error", "cause"),
    [(None, UnsupportedModelError, "F8_E4M3"), ((3, 5), ModelError, r"scales \[3, 5\]")],
)
def test_fp8_without_fitting_scales_is_refused(tmp_path, scales, error, cause):
    write(tmp_path, "qwen3")
    weights, name = stored(tmp_path), "model.layers.0.mlp.up_proj.weight"
    weights[name] = weights[name].to(torch.float8_e4m3fn)
    weights |= {f"{name}_scale_inv": torch.ones(scales)} if scales else {}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(error, match=cause):
        logits(tmp_path)


def test_mxfp4_experts_stay_in_their_blocks(tmp_path):
    model = write(tmp_path, "gpt-oss")
    weights = stored(tmp_path)
    for name, parameter in model.named_parameters():
        if name.endswith("_proj"):
            experts, inputs, outputs = weights.pop(name).shape
            scales = torch.randint(120, 123, (experts, outputs, inputs // 32), dtype=torch.uint8)
            blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
            weights |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    at_int8 = weight_bytes(*open_decoder(tmp_path, None), "int8")
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    amend_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    assert_same(tmp_path, model)
    assert median_kl(reference_logits(model, TOKENS), logits(tmp_path, "int8")) < 2e-3
    [cached] = (tmp_path / "cache").rglob("*.native")
    assert b"experts.down_proj.0.layout" in cached.read_bytes()
    assert weight_bytes(*open_decoder(tmp_path, None), "int8") < 0.75 * at_int8


@pytest.mark.parametrize("case", ["granite-moe", "qwen3.5-moe", "gemma4-small"])
def test_int4(tmp_path, case):
    expected = reference_logits(write(tmp_path, case), TOKENS)
    assert median_kl(expected, logits(tmp_path, "int4")) < 0.05


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("mixtral", "experts"),
        ("lfm2", "recurrent layers"),
        ("gemma2", "softcap"),
        ("ministral3", "rotary"),
    ],
)
def test_openvino_refuses_by_name_what_its_graph_lacks(tmp_path, case, named):
    write(tmp_path, case)
    with pytest.raises(UnsupportedModelError, match=named):
        logits(tmp_path, package=openvino)
