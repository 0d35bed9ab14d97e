"""From what is on disk to what the registry serves. It downloads nothing."""

from collections.abc import Mapping
from dataclasses import replace

from stoker.cli.adapters import Bases
from stoker.cli.configs import Configurer
from stoker.cli.served import ServedModels
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource
from stoker.core.names import entry_for, meant
from stoker.runtime.registry import Discovered
from stoker.runtime.serving_config import ServingConfig


class Discovery:
    def __init__(
        self,
        served: ServedModels,
        configurer: Configurer,
        bases: Bases,
        drafts: Mapping[str, ModelSource],
    ) -> None:
        self._served = served
        self._configurer = configurer
        self._bases = bases
        self._drafts = drafts
        self._hosts: set[str] = set()

    def everything(self) -> Discovered:
        models = self.models()
        presets = {name: self._preset(name, models) for name in self._configurer.file.presets}
        return {**models, **presets}

    def models(self) -> Discovered:
        found = self._served.listing()
        listing = self._bases.add_to(found)
        models: dict[str, ServingConfig | ModelError] = {}
        for name, each in listing.items():
            if isinstance(each, ModelError):
                models[name] = each
                continue
            config, draft = (
                self._configurer.configure(each, listing),
                entry_for(name, self._drafts, listing),
            )
            models[name] = replace(config, draft=draft, implied=name not in found)
        return models | self._sharing_weights(models)

    def _preset(self, name: str, models: Discovered) -> ServingConfig | ModelError:
        preset = self._configurer.file.presets[name]
        if rival := meant(name, models):
            return ModelError(f"The preset {name} has the name of {rival}. Rename the preset.")
        match models.get(meant(preset.model, models) or ""):
            case ServingConfig(source) as base if source.task == "generation":
                return replace(
                    base,
                    source=replace(source, id=name, owner=preset.owner or source.owner),
                    defaults=preset.defaults().over(base.defaults),
                    implied=True,
                    preset_of=source.id,
                )
            case ServingConfig():
                return ModelError(f"Its model, {preset.model}, is no language model.")
            case ModelError() as error:
                return ModelError(f"Its model, {preset.model}, is broken. {error}")
        return ModelError(f"Its model, {preset.model}, is not served. Name that to `stoker serve`.")

    def _sharing_weights(self, models: Discovered) -> dict[str, ServingConfig]:
        """Of the models that `ollama create` made of one file, all but one become its presets.

        That is the plainest, but one that has been chosen stays, as it may be loaded.
        """

        def rank(config: ServingConfig) -> tuple[bool, int]:
            return config.source.id not in self._hosts, len(config.defaults.system or "")

        configs = (each for each in models.values() if isinstance(each, ServingConfig))
        presets, hosts = {}, list[ServingConfig]()
        for each in sorted(filter(_can_share, configs), key=rank):
            if host := next((host for host in hosts if _load(host) == _load(each)), None):
                presets[each.source.id] = replace(each, preset_of=host.source.id)
            else:
                hosts.append(each)
        self._hosts = {each.source.id for each in hosts}
        return presets


def _can_share(config: ServingConfig) -> bool:
    source = config.source
    return bool(source.modelfile) and source.task == "generation" and not source.adapter


def _load(config: ServingConfig) -> object:
    return config.source.path, config.source.projector, config.options, config.draft
