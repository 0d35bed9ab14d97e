"""Folders that optimum-intel exported, with paged attention and with plain."""

import json
from contextlib import nullcontext
from functools import cache, partial

import numpy as np
import openvino as ov
import openvino.opset14 as op
import pytest

from stoker.backends.openvino import load_exported
from stoker.backends.openvino.graph import parameter
from stoker.backends.openvino.rewiring import paged_graph, plain_graph
from stoker.core.backend import Chunk
from stoker.core.errors import ModelError, OutOfMemoryError
from tests.support.contract import (
    BackendContract,
    feed,
    load_options,
    random_tokens,
    resumes_anywhere,
)
from tests.support.exported import (
    EXPORTS,
    environment_without_paged_attention,
    without_paged_attention,
    write_tiny_exported,
)
from tests.support.server import Server

NAMES = ["llama-int4", "gemma3-int8", "bloom-int8"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 4567\n"


def load(folder, *, paged=True, **options):
    with nullcontext() if paged else without_paged_attention():
        return load_exported(folder, load_options(folder / "cache", **options))


@cache
def compile_as_exported(folder):
    exact = {
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "KV_CACHE_PRECISION": "f32",
    }
    return ov.Core().compile_model(folder / "openvino_model.xml", "CPU", exact)


def logits_as_exported(folder, tokens):
    """From the untouched graph, in one call."""
    compiled = compile_as_exported(folder)
    inputs = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens))[None],
        "beam_idx": np.zeros(1, np.int32),
    }
    wanted = {port.any_name: inputs[port.any_name] for port in compiled.inputs}
    return compiled.create_infer_request().infer(wanted)[0][0]


def greedy_logprobs(folder, prompt, count):
    tokens, logprobs = list(prompt), []
    for _ in range(count):
        logits = logits_as_exported(folder, tokens)[-1]
        tokens.append(logits.argmax())
        logprobs.append(logits.max() - np.log(np.exp(logits).sum()))
    return logprobs


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def replace_graph(folder, *, output="logits", state_shape=(-1, 2, -1, 4), inputs=("input_ids",)):
    """With one that computes nothing of use, and has the given interface."""
    parameters = [parameter(name, [-1, -1], ov.Type.i64) for name in inputs]
    result = op.gather(np.ones((512, 512), np.float32), parameters[0], 0)
    result.output(0).set_names({output})
    sinks = []
    if state_shape:
        info = ov.op.util.VariableInfo()
        info.variable_id, info.data_type = "state", ov.Type.f32
        info.data_shape = ov.PartialShape(list(state_shape))
        variable = ov.op.util.Variable(info)
        sinks.append(op.assign(op.read_value(variable), variable))
    ov.save_model(ov.Model([op.result(result)], sinks, parameters), folder / "openvino_model.xml")


@pytest.fixture
def folder(tmp_path):
    return write_tiny_exported(tmp_path / "exported")


class TestFullPrecision(BackendContract):
    @pytest.fixture(scope="class", params=[True, False], ids=["paged", "plain"])
    @classmethod
    def load(cls, request):
        return partial(load, EXPORTS / "llama-int4", paged=request.param, precision="full")


@pytest.mark.parametrize("paged", [True, False], ids=["paged", "plain"], scope="class")
@pytest.mark.parametrize("name", NAMES[:2], scope="class")
class TestDefaultPrecision(BackendContract):
    tolerance = 2e-3

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, name, paged):
        return partial(load, EXPORTS / name, paged=paged)


@pytest.mark.parametrize("paged", [True, False], ids=["paged", "plain"])
@pytest.mark.parametrize("name", NAMES)
def test_logits_match_those_of_the_graph_as_it_was_exported(name, paged, caplog):
    tokens = random_tokens(110, seed=1)
    expected = logits_as_exported(EXPORTS / name, tokens)
    backend = load(EXPORTS / name, paged=paged, precision="full")
    assert resumes_anywhere(backend) == paged
    assert ("Falling back to plain attention" in caplog.text) != paged

    handle = backend.create()
    last_rows = backend.forward([Chunk(handle, tokens[:50], logit_count=3)]).copy()
    rest = [feed(backend, handle, tokens[50:100], 33), feed(backend, handle, tokens[100:], 1)]
    np.testing.assert_allclose(np.concatenate([last_rows, *rest]), expected[47:], atol=1e-4)


@pytest.mark.parametrize("rewire", [paged_graph, plain_graph])
def test_only_the_wanted_rows_reach_the_last_mlp_and_the_head(rewire):
    graph = rewire(ov.Core().read_model(EXPORTS / "llama-int4" / "openvino_model.xml"))
    after_rows = {graph.input("rows").get_node().get_name()}
    products = 0
    for node in graph.get_ordered_ops():
        if any(value.get_node().get_name() in after_rows for value in node.input_values()):
            after_rows.add(node.get_name())
            products += node.get_type_name() == "MatMul"
    assert products == len(["gate", "up", "down", "head"])


def test_other_weights_or_arithmetic_share_no_saved_state(folder):
    before = load(folder).fingerprint
    assert load(folder, precision="full").fingerprint != before
    write_tiny_exported(folder, "gemma3-int8")
    assert load(folder).fingerprint != before


def test_the_context_is_the_configs_and_memory_bounds_it(folder):
    change_config(folder, max_position_embeddings=None, n_positions=700)
    assert load(folder).limits.context == 700
    with pytest.raises(ModelError, match="beyond the 700 tokens"):
        load(folder, context=701)
    with pytest.raises(OutOfMemoryError, match="is available"):
        load(folder, memory=2**20)


def test_longrope_stops_where_the_graph_would_change_its_angles(folder):
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 600}
    change_config(folder, rope_parameters=rope, original_max_position_embeddings=None)
    assert load(folder).limits.context == 600
    with pytest.raises(ModelError, match="LongRoPE is limited to 600 tokens"):
        load(folder, context=601)


@pytest.mark.parametrize("name", ["openvino_model.xml", "openvino_model.bin"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "{name} is missing"),
        (lambda path: path.write_bytes(LFS_POINTER), "{name} is a Git LFS pointer"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "cut short.*export the model"),
        (lambda path: path.write_bytes(b""), "cut short.*export the model"),
    ],
    ids=["missing", "pointer", "truncated", "empty"],
)
def test_a_broken_file_is_named(folder, name, damage, message):
    damage(folder / name)
    with pytest.raises(ModelError, match=message.format(name=name)):
        load(folder)


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        ({"output": "last_hidden_state"}, "does not predict tokens"),
        ({"state_shape": None}, "not a stateful causal model.*text-generation-with-past"),
        ({"state_shape": (-1, 64, 3)}, "has recurrent layers"),
        ({"inputs": ("input_ids", "token_type_ids")}, "a text decoder's in token_type_ids"),
    ],
)
def test_another_kind_of_model_is_refused(folder, interface, message):
    replace_graph(folder, **interface)
    with pytest.raises(ModelError, match=message):
        load(folder)


def test_an_absent_device_is_an_error(folder):
    with pytest.raises(ModelError, match=r"no device 'GPU\.7'"):
        load(folder, device="GPU.7")


@pytest.mark.parametrize("paged", [True, False], ids=["paged", "plain"])
def test_a_server_gives_concurrent_users_the_exported_graphs_answers(tmp_path, folder, paged):
    prompts = [random_tokens(70, seed=2) + random_tokens(count, count) for count in (1, 9, 300)]
    settings = {"model": "exported", "max_tokens": 5, "temperature": 0, "logprobs": 0}
    environment = {} if paged else environment_without_paged_attention(tmp_path / "site")
    arguments = (folder, "--precision", "full", "--threads", 1)
    with Server(tmp_path / "server", *arguments, **environment) as server:
        reply = server.ask("/v1/completions", prompt=prompts, ignore_eos=True, **settings)
    assert ("Falling back to plain attention" in server.log) != paged
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(
            greedy_logprobs(folder, prompt, 5), abs=1e-4
        )
