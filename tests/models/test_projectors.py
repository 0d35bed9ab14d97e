"""Finding, fetching and deleting a GGUF model's mmproj file."""

import logging
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, snapshot_download

from stoker.catalog import find_model, hub_files
from stoker.catalog.listing import list_folder, list_hub_cache
from stoker.cli.configs import Configurer
from stoker.cli.pool import create_pool
from stoker.cli.served import ServedModels
from stoker.cli.settings import Settings
from stoker.core.errors import ModelError, NoSuchModelError, SettingsError
from stoker.runtime.revision import is_half_written, revision_of
from tests.models.test_pulling import pulled
from tests.models.test_removing import CACHE, remove
from tests.support import ollama_store
from tests.support.mmproj import write_model_header, write_projector_header

pytestmark = pytest.mark.usefixtures("machine")
QUANTISATIONS = ["m-Q4_K_M.gguf", "Q8_0/m-Q8_0.gguf"]
PROJECTORS = ["mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]


def write(*names, within=Path(), **header):
    """Each file's bytes are its own, or the hub's cache would keep one copy."""
    for name in names:
        writer = write_projector_header if "mmproj" in name.lower() else write_model_header
        writer(within / name, description=name, **header)


def projector_of(name):
    projector = find_model(name).projector
    return projector and projector.relative_to(Path.cwd()).as_posix()


def warnings(caplog):
    return [each.message for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("model", "projector"),
    [
        ("SmolVLM2-2.2B-Instruct-Q8_0.gguf", "mmproj-SmolVLM2-2.2B-Instruct-f16.gguf"),
        ("gemma-3-4b-it-UD-Q4_K_XL.gguf", "mmproj-F16.gguf"),
        ("Qwen3.5-4B.i1-IQ4_XS.gguf", "Qwen3.5-4B.mmproj-Q8_0.gguf"),
        ("gemma-3-4b-it-Q4_K_M.gguf", "mmproj-model-f16.gguf"),
        ("gemma-3-4b-it-q4_0.gguf", "mmproj-model-f16-4B.gguf"),
        ("google_gemma-3-4b-it-qat-Q4_0.gguf", "mmproj-google_gemma-3-4b-it-bf16.gguf"),
        ("my_model_q4_k_m.GGUF", "My_Model_MMPROJ_fp16.GGUF"),
        ("UD-Q4_K_XL/m-UD-Q4_K_XL.gguf", "mmproj-F16.gguf"),
        ("m-Q8_0/m-Q8_0.gguf", "mmproj-m-f16.gguf"),
    ],
)
def test_it_is_found_under_the_names_that_people_have(caplog, model, projector):
    write(model, projector)
    assert (projector_of(model), warnings(caplog)) == (projector, [])
    assert find_model(model).size == sum(Path(each).stat().st_size for each in (model, projector))


def test_it_is_found_in_lm_studios_layout_and_through_a_link():
    write("m-Q8_0.gguf", "mmproj-model-f16.gguf", within=Path("lm/publisher/repository"))
    [source] = list_folder(Path("lm").absolute()).values()
    assert source.projector == source.path.with_name("mmproj-model-f16.gguf")
    Path("mine.gguf").symlink_to("lm/publisher/repository/m-Q8_0.gguf")
    assert find_model("mine.gguf").projector == source.projector


def test_the_best_precision_is_taken_and_a_damaged_one_passed_over():
    best_first = [f"mmproj-m-{kind}.gguf" for kind in ("F16", "bf16", "F32", "Q8_0", "Q4_0")]
    write("m-Q8_0.gguf", *best_first)
    for name in best_first:
        assert projector_of("m-Q8_0.gguf") == name
        Path(name).write_bytes(b"GGUF")


def test_in_one_folder_each_model_gets_its_own(caplog):
    pairs = {
        "gemma-3-4b-it-Q8_0.gguf": "mmproj-gemma-3-4b-it-f16.gguf",
        "gemma-3-4b-it-Q4_0.gguf": "mmproj-gemma-3-4b-it-f16.gguf",
        "gemma-3-4b-it-med-Q8_0.gguf": "mmproj-gemma-3-4b-it-med-Q8_0.gguf",
    }
    write(*pairs, *pairs.values(), "tuned-Q8_0.gguf", "gemma-3-4b-it-text.gguf")
    write("wide-Q8_0.gguf", "mmproj-F16.gguf", width=96)
    write("gemma-3-1b-it.gguf", width=32)
    write_model_header(Path("llama.gguf"), "llama")
    expected = pairs | {"wide-Q8_0.gguf": "mmproj-F16.gguf"}
    for source in list_folder(Path.cwd()).values():
        assert projector_of(source.path.name) == expected.get(source.path.name)
    assert not warnings(caplog)


@pytest.mark.parametrize(
    "names",
    [
        ["b.gguf", "mmproj-F16.gguf"],
        ["Q8_0/b-Q8_0.gguf", "mmproj-F16.gguf"],
        ["mmproj-b.gguf", "mmproj-c.gguf"],
    ],
)
def test_in_doubt_there_is_no_pair_and_one_warning(caplog, names):
    write("a.gguf", *names)
    assert projector_of("a.gguf") is projector_of("a.gguf") is None
    [warning] = warnings(caplog)
    assert "may be another model's" in warning


def test_the_name_in_the_headers_settles_a_doubt(caplog):
    write("a.gguf", "mmproj-F16.gguf", name="Gemma 3")
    write("b.gguf", name="MedGemma")
    assert (projector_of("a.gguf"), projector_of("b.gguf")) == ("mmproj-F16.gguf", None)
    assert not warnings(caplog)


@pytest.mark.parametrize("header", [{}, {"name": "Gemma 3"}])
def test_a_renamed_model_takes_the_only_one_that_fits_and_says_so_unless_sure(caplog, header):
    write("mine.gguf", "mmproj-gemma-3-f16.gguf", **header)
    assert projector_of("mine.gguf") == "mmproj-gemma-3-f16.gguf"
    assert ("named for another model" in caplog.text) == (not header)


@pytest.mark.parametrize(
    ("projector", "header", "is_reported"),
    [
        ("mmproj-m-f16.gguf", {"width": 96}, True),
        ("mmproj-F16.gguf", {"kind": "pixtral"}, True),
        ("mmproj-F16.gguf", {"kind": "pixtral", "width": 96}, False),
        ("mmproj-F16.gguf", {"kind": "idefics3"}, False),
        ("mmproj-F16.gguf", {"width": 96}, False),
        ("mmproj-other-f16.gguf", {"kind": "pixtral"}, False),
    ],
)
def test_one_that_does_not_fit_is_kept_only_if_it_was_meant(projector, header, is_reported):
    write("m-Q8_0.gguf")
    write(projector, **header)
    assert projector_of("m-Q8_0.gguf") == (projector if is_reported else None)


def test_the_folder_above_counts_only_for_a_quantisations_folder():
    write("other/m.gguf", "mmproj-F16.gguf")
    assert projector_of("other/m.gguf") is None


def test_a_projector_is_no_model():
    write("mmproj-F16.gguf")
    with pytest.raises(ModelError, match=r"\(mmproj\), not a model\. Name the model's own"):
        find_model("mmproj-F16.gguf")


def test_an_added_or_changed_one_is_a_new_revision_and_someone_elses_is_not():
    write("m.gguf")
    first = revision_of(source := find_model("m.gguf"))
    write("mmproj-other.gguf", width=96)
    assert revision_of(source) == first
    write("mmproj-m.gguf")
    assert revision_of(source) != first
    second = revision_of(source := find_model("m.gguf"))
    assert not is_half_written(source)
    Path("mmproj-m.gguf").write_bytes(Path("mmproj-m.gguf").read_bytes()[:-999])
    assert revision_of(source) != second
    assert is_half_written(find_model("m.gguf"))


def test_the_flag_is_for_the_first_model_and_the_settings_file_overrides_it():
    write("a.gguf", "b.gguf", "mmproj-a.gguf")
    for name in ("flag.gguf", "etc/file.gguf"):
        write_projector_header(Path(name))

    def chosen(**flags):
        configurer = Configurer(Settings.load(models=["a.gguf", "b.gguf"], **flags))
        sources = (configurer.configure(find_model(f"{n}.gguf"), "ab").source for n in "ab")
        return [each.projector and each.projector.name for each in sources]

    assert chosen(mmproj="flag.gguf") == ["flag.gguf", None]
    Path("etc/s.toml").write_text('[models.a]\nmmproj = "file.gguf"')
    assert chosen(mmproj="flag.gguf", config="etc/s.toml") == ["file.gguf", None]
    create_pool(Settings.load(models=["a.gguf"], config="etc/s.toml"))


def test_a_flag_that_can_have_no_effect_stops_the_start(tiny_folder):
    write("m.gguf", "mmproj.gguf")
    for flags, cause in [
        ({"models": ["m.gguf"], "mmproj": "absent.gguf"}, "absent.gguf is not a file"),
        ({"models": [str(tiny_folder)]}, "tiny is no GGUF language model"),
        ({"models_dir": "."}, "first model named, and none is"),
    ]:
        with pytest.raises(SettingsError, match=f"^--mmproj.*{cause}"):
            create_pool(Settings.load(**{"mmproj": "mmproj.gguf"} | flags))


def test_ollamas_projector_layer_is_taken():
    write("m.gguf", "mmproj.gguf")
    ollama_store.create(Path("ollama"), "seeing", Path("m.gguf"), projector=Path("mmproj.gguf"))
    ollama_store.create(Path("ollama"), "plain", Path("m.gguf"))
    seeing, plain = find_model("seeing"), find_model("plain")
    assert (seeing.projector.read_bytes(), plain.projector) == (
        Path("mmproj.gguf").read_bytes(),
        None,
    )
    assert seeing.size - plain.size == Path("mmproj.gguf").stat().st_size


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf"], ["mmproj-F16.gguf", "mmproj-F32.gguf"]),
        (["mmproj-F16.gguf", "a.mmproj-Q8_0.gguf", "mmproj-b.gguf"], ["a.mmproj-Q8_0.gguf"]),
        (["mmproj-original.gguf"], ["mmproj-original.gguf"]),
        (["mmproj-b.gguf", "b-Q8_0.gguf"], []),
        (["other/mmproj-F16.gguf"], []),
    ],
)
def test_which_of_a_repositorys_projectors_are_a_models(files, expected):
    assert hub_files.projectors(["Q8_0/a-Q8_0.gguf", *files], "Q8_0/a-Q8_0.gguf") == expected


@pytest.fixture
def repository(hub, tmp_path):
    hub.repositories["o/r"] = tmp_path / "published"
    write(*QUANTISATIONS, *PROJECTORS, within=hub.repositories["o/r"])
    return hub.repositories["o/r"]


@pytest.mark.parametrize("fetch", [find_model, pulled])
@pytest.mark.parametrize("name", ["o/r", "hf.co/o/r:Q4_K_M", "o/r:m-Q4_K_M.gguf"])
def test_a_download_comes_with_one_projector(hub, repository, fetch, name):
    assert fetch(name).projector.name == "mmproj-F16.gguf"
    assert fetch("o/r:Q8_0").projector.name == "mmproj-F16.gguf"
    assert hub.downloads == [QUANTISATIONS[0], "mmproj-F16.gguf", QUANTISATIONS[1]]
    hub.requests.clear()
    assert (fetch("o/r:Q4_K_M").projector.name, hub.requests) == ("mmproj-F16.gguf", [])


def test_one_of_another_precision_that_is_here_will_do(hub, repository):
    hf_hub_download("o/r", "mmproj-F32.gguf")
    assert find_model("o/r:Q4_K_M").projector.name == "mmproj-F32.gguf"
    assert hub.downloads == ["mmproj-F32.gguf", QUANTISATIONS[0]]


def test_an_earlier_download_starts_offline_and_a_pull_completes_it(hub, repository, caplog):
    snapshot_download("o/r", allow_patterns=QUANTISATIONS[0])
    hub.requests.clear()
    settings = Settings.load(models=["o/r"])
    served = ServedModels(settings, Configurer(settings))
    assert (served.listing()["o/r"].projector, hub.requests) == (None, [])
    assert "without mmproj-F16.gguf. `stoker pull o/r` fetches that" in caplog.text
    assert (pulled("o/r", complete=False).projector, hub.requests) == (None, [])

    hub.refusals["tree"] = 403, {}
    with pytest.raises(NoSuchModelError, match=r"Cannot download mmproj-F16\.gguf for o/r"):
        pulled("o/r")
    hub.refusals.clear()
    assert pulled("o/r").projector == served.listing()["o/r"].projector is not None
    assert hub.downloads == [QUANTISATIONS[0], "mmproj-F16.gguf"]


def test_a_pull_asks_if_another_tool_kept_no_list_of_files(hub, repository):
    hf_hub_download("o/r", QUANTISATIONS[1])
    hub.refusals["tree"] = 403, {}
    assert pulled("o/r").projector is None
    hub.refusals.clear()
    assert pulled("o/r").projector.name == "mmproj-F16.gguf"


def test_a_projector_goes_with_the_last_quantisation_that_needs_it(repository):
    write("other-Q5_0.gguf", "mmproj-other-f16.gguf", within=repository)
    first, second, other = (pulled(f"o/r:{each}") for each in ("Q4_K_M", "Q8_0", "Q5_0"))
    assert remove("o/r:Q4_K_M") == first.size - first.projector.stat().st_size
    assert remove("o/r:Q8_0") == second.size
    assert list_hub_cache()["o/r:Q5_0"].projector == other.projector
    assert other.projector.name == "mmproj-other-f16.gguf"
    remove("o/r")
    assert not list(CACHE.glob("models--*"))


def test_safetensors_come_with_their_processors_files(hub, tiny_folder, tmp_path):
    names = {"preprocessor_config.json", "processor_config.json", "chat_template.json"}
    folder = hub.repositories["o/r"] = shutil.copytree(tiny_folder, tmp_path / "published")
    for name in names:
        (folder / name).write_text(f'{{"name": "{name}"}}')
    assert names <= {path.name for path in find_model("o/r").path.iterdir()}
