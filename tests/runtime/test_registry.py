"""Which model a name means."""

import asyncio
from concurrent.futures import Future

import pytest

from stoker.core.errors import InvalidRequestError, ModelError, ModelNotFoundError
from stoker.runtime.registry import Companion
from tests.runtime.fakes import settle, simulated


async def found(rig, name, task=None):
    return (await rig.pool.registry.find(name, task)).source.id


@simulated
async def test_an_unknown_name_is_refused_with_the_names_and_is_never_a_path(rig):
    rig.add(*"ab")
    await rig.start()
    for name in ("c", str(rig.folder / "a")):
        with pytest.raises(ModelNotFoundError, match=r"The models are: a, b\..*--alias"):
            await found(rig, name)


@simulated
async def test_with_no_name_the_only_model_for_the_task_is_taken(rig):
    rig.add("a")
    rig.add("e", embedding=True)
    await rig.start()
    assert [await found(rig, None, task) for task in (None, "generation", "embedding")] == [*"aae"]
    with pytest.raises(InvalidRequestError, match="a reranking model, and the server has none"):
        await found(rig, None, "rerank")
    rig.add("b")
    with pytest.raises(InvalidRequestError, match=r"Set `model`. The models are: a, b\."):
        await found(rig, None, "generation")


@simulated
async def test_a_model_of_the_wrong_kind_is_refused_with_those_of_the_right_kind(rig):
    rig.add("a")
    rig.add("e", embedding=True)
    await rig.start()
    with pytest.raises(InvalidRequestError, match=r"a is a language model.* the server has: e\."):
        await found(rig, "a", "embedding")


@simulated
async def test_an_alias_is_listed_only_while_its_model_exists(rig):
    rig.add("a")
    registry = (await rig.start(aliases={"gpt-4": "a", "o3": "b"})).registry
    assert registry.aliases == {"gpt-4": await registry.find("a")}
    with pytest.raises(ModelNotFoundError):
        await found(rig, "o3")
    rig.add("b")
    assert [await found(rig, alias) for alias in ("gpt-4", "o3")] == ["a", "b"]


@simulated
async def test_a_stand_in_answers_to_unknown_names_for_its_own_task(rig):
    rig.add(*"ab")
    rig.add("e", embedding=True)
    await rig.start(stand_ins=("b", "e"))
    assert [await found(rig, name, "generation") for name in ("a", "other", None)] == [*"abb"]
    assert await found(rig, "other", "embedding") == "e"
    with pytest.raises(ModelNotFoundError):
        await found(rig, "other", "rerank")


@simulated
async def test_a_broken_model_is_reported_once_and_no_stand_in_hides_it(rig, caplog):
    rig.add(*"ab")
    (rig.folder / "b/config.json").write_text("{")
    await rig.start(stand_ins=("a",))
    with pytest.raises(ModelError, match=r"Cannot serve b: .*not valid JSON"):
        await found(rig, "b")
    assert caplog.text.count("Cannot serve b") == 1


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
@simulated
async def test_a_loaded_model_is_replaced_only_once_its_new_files_are_whole(rig, file):
    rig.add("a")
    registry = (await rig.start()).registry
    await rig.load("a")
    [old], path = registry.models, rig.folder / "a" / file
    whole = path.read_bytes()
    path.write_bytes(whole[:-2])
    assert await registry.find("a") is old
    path.write_bytes(whole)
    rig.revise("a")
    assert await registry.find("a") is not old
    assert old.retired


@simulated
async def test_only_embedding_requests_wait_for_the_companions_download(rig):
    rig.add("a")
    downloaded = Future()
    await rig.start(companion=Companion("e", downloaded))
    impatient, patient = (asyncio.create_task(found(rig, None, "embedding")) for _ in range(2))
    assert await found(rig, None, "generation") == "a"
    impatient.cancel()
    await settle()
    rig.add("e", embedding=True)
    downloaded.set_result(None)
    assert await patient == "e"
