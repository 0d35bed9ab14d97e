"""`stoker show`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.settings import Settings
from stoker.core.errors import ModelNotFoundError, StokerError
from stoker.core.sizes import in_words

if TYPE_CHECKING:
    from stoker.core.facts import Description


def show(
    model: Annotated[str, typer.Argument(help="A path, a preset, or a name from `stoker list`.")],
    template: Annotated[
        bool, typer.Option("--template", help="Print only its Jinja chat template.")
    ] = False,
) -> None:
    """Describe a model on this machine, and its defaults."""
    from stoker.cli.terminal.screen import harmless
    from stoker.core.logs import configure_logging

    configure_logging("error")
    description = _describe(model)
    if not template:
        for label, value in _rows(description):
            if value:
                print(f"{label:<14}", harmless(value).replace("\n", "\n" + " " * 15))
    elif description.card and description.card.templates:
        print(harmless(description.card.templates.get("default", "")))
    else:
        raise StokerError(f"{model} has no chat template. `template` in stoker.toml gives it one.")


def _describe(name: str) -> "Description":
    import asyncio

    from stoker.catalog import id_of
    from stoker.cli.adapters import Bases
    from stoker.cli.configs import Configurer
    from stoker.cli.discovery import Discovery
    from stoker.cli.served import ServedModels
    from stoker.runtime.describing import describe
    from stoker.runtime.registry import Registry

    # Only a path is named, as anything else that is named would be downloaded.
    paths = [name] if Path(name).expanduser().exists() else []
    settings = Settings.load(models=paths, all_models=not paths)
    configurer = Configurer(settings)
    discovery = Discovery(ServedModels(settings, configurer), configurer, Bases(None), {})
    registry = Registry(
        discovery.everything, lambda _: None, aliases={}, stand_ins=(), companion=None
    )
    try:
        with asyncio.Runner() as runner:
            return runner.run(describe(runner.run(registry.find(id_of(name)))))
    except ModelNotFoundError:
        raise StokerError(
            f"{name} is not on this machine. See `stoker list`, or get it with `stoker pull`."
        ) from None


def _rows(model: "Description") -> Iterator[tuple[str, str]]:
    source, facts = model.source, model.facts
    yield "Model", source.id
    yield "Path", str(source.path)
    yield "Adapter of", (source.adapter and source.adapter.base) or ""
    yield "Architecture", facts.family
    yield "Parameters", facts.parameter_size
    yield (
        "Weights",
        " ".join(filter(None, [f"{in_words(source.size)},", source.format, facts.quantisation])),
    )
    yield "Context", f"{model.context:,} tokens" if model.context else ""
    yield "Capabilities", ", ".join(model.capabilities)
    defaults = model.defaults.items()
    yield (
        "Defaults",
        "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in defaults),
    )
    yield "System", model.card.system if model.card else ""
    licence = (
        source.modelfile.licence if source.modelfile else facts.metadata.get("general.license")
    )
    yield "Licence", str(licence or "").strip().partition("\n")[0]
