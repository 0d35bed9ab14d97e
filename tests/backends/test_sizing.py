"""How large the KV cache is, how far it grows, and that shrinking returns its memory."""

import gc
import resource

import psutil
import pytest

from stoker.backends import load_backend
from stoker.backends.sizing import size_cache
from stoker.catalog import find_model
from stoker.cli.model_settings import read_config, refuse_misplaced
from stoker.cli.pool import create_pool
from stoker.cli.settings import Settings
from stoker.core import memory
from stoker.core.backend import Segment
from stoker.core.errors import ModelError, OutOfMemoryError, SettingsError
from tests.support.contract import load_options

MIB, GIB = 2**20, 2**30


def size(token_bytes=1024, state_bytes=0, **options):
    return size_cache(
        load_options(None, **options),
        model_context=8192,
        weight_bytes=100 * MIB,
        token_bytes=token_bytes,
        state_bytes=state_bytes,
    )


def resident():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("budget", [2 * GIB, 2**50])
def test_it_may_grow_to_the_whole_budget_within_physical_memory(budget):
    claims = []
    found = size(memory=GIB, memory_budget=budget, claim_memory=claims.append)
    assert claims == [found.memory] == [size(memory=GIB).memory]
    most = found.memory + found.max_growth * found.token_bytes
    assert 0 <= min(budget, psutil.virtual_memory().total) - most < MIB


def test_it_does_not_grow_where_address_space_is_limited(tmp_path, monkeypatch):
    assert size().max_growth
    with monkeypatch.context() as patch:
        patch.setattr(resource, "getrlimit", lambda _: (8 * GIB, 8 * GIB))
        assert not size().max_growth
    (tmp_path / "overcommit").write_text("2\n")
    monkeypatch.setattr(memory, "_OVERCOMMIT", tmp_path / "overcommit")
    assert not size().max_growth


def test_a_fixed_size_is_claimed_whole_and_never_grows():
    large, small = size(kv_cache_bytes=GIB), size(kv_cache_bytes=2 * MIB, state_bytes=MIB)
    assert (large.capacity, large.context, large.max_growth) == (2**20, 8192, 0)
    assert (small.capacity, small.context, small.max_growth) == (1024, 1024, 0)
    assert large.memory - small.memory == GIB - 2 * MIB


def test_a_fixed_size_that_cannot_work_is_refused():
    with pytest.raises(ModelError, match=r"too small for 4096 tokens.* 4MiB"):
        size(kv_cache_bytes=MIB, context=4096)
    with pytest.raises(ModelError, match="too small for 512 tokens"):
        size(kv_cache_bytes=MIB // 4)
    with pytest.raises(OutOfMemoryError, match="lower --kv-cache-size"):
        size(kv_cache_bytes=GIB, memory=GIB + MIB)
    with pytest.raises(SettingsError, match=r"--kv-cache-size.* raise --memory"):
        create_pool(Settings.load(kv_cache_size="2GB", memory="1GB"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [('"2 gb"', 2 * 10**9), ('" 1.5GiB "', 3 * 2**29), ("1048576", MIB)]
    + [
        (wrong, None) for wrong in ('"512"', "0", "-1", "true", '"lots"', '""', "nan", "inf", "[1]")
    ],
)
def test_the_size_is_read_as_people_write_it(tmp_path, value, expected):
    (path := tmp_path / "stoker.toml").write_text(f"[models.m]\nkv_cache_size = {value}")
    if expected is None:
        with pytest.raises(SettingsError, match="kv_cache_size of m"):
            read_config(path)
        return
    settings = read_config(path).models["m"]
    assert settings.kv_cache_size == expected
    with pytest.raises(SettingsError, match="no effect"):
        refuse_misplaced(path, "m", settings, "embedding")


@pytest.mark.parametrize("name", ["native", "openvino"])
def test_growth_takes_memory_only_while_it_is_used(tiny_folder, tmp_path, name):
    source = find_model(str(tiny_folder))
    options = load_options(tmp_path, backend=name, precision="full", memory_budget=2**50)
    at_first = resident()
    backend = load_backend(source, options)
    limits = backend.limits
    assert resident() - at_first < limits.max_growth * limits.token_bytes / 10

    length, state = limits.context, b"\1" * (limits.context * limits.token_bytes)

    def fill():
        handles = []
        while backend.free_tokens() >= length:
            handles.append(backend.create())
            assert backend.restore(handles[-1], Segment(0, length), state)
        return handles

    base = fill()
    gc.collect()  # Or other tests' garbage might go while memory is being compared.
    memory.release_free_memory()
    before = resident()
    backend.resize(64 * MIB // len(state) * length)
    assert resident() - before < 8 * MIB
    *grown, last = fill()
    assert resident() - before > 56 * MIB
    for handle in base + grown:
        backend.free(handle)
    backend.resize(0)
    assert resident() - before < 8 * MIB
    assert backend.export(last, Segment(0, length)) == state
