"""Describes models without loading their weights."""

import asyncio
from weakref import WeakKeyDictionary

from stoker.catalog.facts import read_facts
from stoker.core.errors import ModelError
from stoker.core.facts import Description, ModelFacts
from stoker.core.models import ModelCard
from stoker.runtime.model import Model
from stoker.runtime.sight import Sight

_facts: WeakKeyDictionary[Model, ModelFacts] = WeakKeyDictionary()
_abilities: WeakKeyDictionary[Model, tuple[tuple[str, ...], ModelCard, Sight]] = WeakKeyDictionary()


async def facts_of(model: Model) -> ModelFacts:
    """An adapter has its base's. They are empty if the files are damaged, or have just gone."""
    if (host := model.host) not in _facts:
        try:
            _facts[host] = await asyncio.to_thread(read_facts, host.source)
        except ModelError:
            return ModelFacts("", "", {}, {})
    return _facts[host]


async def describe(model: Model) -> Description:
    facts, task = await facts_of(model), model.source.task
    if task != "generation":
        return Description(model.source, facts, model.context, (task,), None)
    if model not in _abilities:
        _abilities[model] = await _read_abilities(model)
    abilities, card, sight = _abilities[model]
    worker = model.host.worker
    vision = ("vision",) if sight.within(worker and worker.limits).processor else ()
    return Description(model.source, facts, model.context, abilities + vision, card)


async def _read_abilities(model: Model) -> tuple[tuple[str, ...], ModelCard, Sight]:
    processor = await model.processor()
    model.release_tokenizer()  # Apps ask about every model there is.
    abilities = {
        "completion": True,
        "tools": processor.prompter.marks_turns,
        "insert": processor.fills_in,
        "thinking": processor.prompter.thinks,
    }
    return tuple(name for name, able in abilities.items() if able), processor.card, processor.sight
