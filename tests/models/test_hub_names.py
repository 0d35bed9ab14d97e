"""What a name on the hub means: which repository, which revision and which of its files."""

import pytest

from stoker.catalog import hub_files, id_of
from stoker.catalog.hub_names import HubName, parse_name, parse_url
from stoker.core.errors import NoSuchModelError

HUB = "https://huggingface.co"
GGUFS = ["m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "mmproj-f16.gguf", "README.md"]
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
ONNX = ["onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_int8.onnx"]
ACCESSORIES = [
    *("mtp-m-Q8_0.gguf", "eagle3-m-Q8_0.gguf", "DFlash/dflash-m-Q8_0.gguf", "dspark-m-Q8_0.gguf"),
    *("imatrix.gguf", "imatrix_unsloth.gguf", "m.imatrix.gguf", "m-mmproj-Q8_0.gguf"),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hf.co/o/r:Q4_K_M", HubName("o/r", "Q4_K_M")),
        ("huggingface.co/o/r:latest", HubName("o/r")),
        ("hf.co/o/r.gguf", HubName("o/r.gguf")),
        ("o/r@v1.0", HubName("o/r", None, "v1.0")),
        ("o/r:Q8_0@refs/pr/3", HubName("o/r", "Q8_0", "refs/pr/3")),
        ("o/r@refs/pr/3:Q8_0", HubName("o/r", "Q8_0", "refs/pr/3")),
    ],
)
def test_a_name_is_served_as_it_was_typed(text, expected):
    assert (parse_name(text), id_of(text)) == (expected, text)


@pytest.mark.parametrize("text", ["o/r@", "o/r@../../x", "o/r@a:b@c", "hf.co/o", "o/r.gguf", "r"])
def test_what_is_no_name(text):
    assert parse_name(text) is None


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (f"{HUB}/o/r", "o/r"),
        (f"{HUB}/o/r/?library=transformers#usage", "o/r"),
        ("https://hf.co/o/r:Q4_K_M", "o/r:Q4_K_M"),
        ("hf://o/r@v2", "o/r@v2"),
        ("www.huggingface.co/o/r/tree/main", "o/r"),
        (f"{HUB}/o/r/tree/refs%2Fpr%2F3", "o/r@refs/pr/3"),
        (f"{HUB}/o/r/tree/main/UD-Q4_K_XL", "o/r:UD-Q4_K_XL"),
        (f"{HUB}/o/r/blob/v2/model.safetensors", "o/r@v2"),
        (f"{HUB}/o/r/blob/main/onnx/model_int8.onnx", "o/r:onnx/model_int8.onnx"),
        (f"{HUB}/o/r/resolve/main/my%20m-Q8_0.gguf?download=true", "o/r:my m-Q8_0.gguf"),
        (f"{HUB}/o/r?show_file_info=m-Q8_0.gguf", "o/r:m-Q8_0.gguf"),
    ],
)
def test_a_url_is_served_under_a_name_that_means_the_same(url, name):
    assert (id_of(url), parse_url(url)) == (name, parse_name(name))


@pytest.mark.parametrize(
    "url", ["https://example.com/m", f"{HUB}/datasets/o/r", f"{HUB}/o?key=secret", "http://["]
)
def test_another_url_is_refused(url):
    with pytest.raises(NoSuchModelError, match="is not the address of a model") as caught:
        id_of(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("files", "variant", "expected"),
    [
        (GGUFS, "q4_k_m", GGUFS[:1]),
        (GGUFS, "m-Q4_K_S.gguf", GGUFS[1:2]),
        (GGUFS + SPLIT, "Q8_0", SPLIT),
        (GGUFS + SPLIT, SPLIT[1], SPLIT),
        (ONNX, "int8", ONNX[2:]),
        (ONNX, "model.onnx", ONNX[:2]),
        (GGUFS + ONNX, "onnx/model.onnx", ONNX[:2]),
        # A bare name
        (GGUFS[1:], None, GGUFS[1:2]),
        (GGUFS + SPLIT, None, GGUFS[:1]),
        (GGUFS[1:] + SPLIT, None, SPLIT),
        (["m-Q8_0.gguf", "m-UD-Q4_K_M.gguf"], None, ["m-UD-Q4_K_M.gguf"]),
        # Copies
        ([*SPLIT, "m-Q8_0.gguf"], "Q8_0", SPLIT),
        ([*SPLIT, "m-Q8_0.gguf"], "m-Q8_0.gguf", ["m-Q8_0.gguf"]),
        ([SPLIT[0], "m-Q8_0.gguf"], "Q8_0", ["m-Q8_0.gguf"]),
        ([*SPLIT, "Q8_0/m-Q8_0-00001-of-00003.gguf"], "Q8_0", SPLIT),
        (["v1/m-Q8_0.gguf", "v2/m-Q8_0.gguf"], "v2/m-Q8_0.gguf", ["v2/m-Q8_0.gguf"]),
        # Spellings
        (["m-BF16.gguf", "m-F16.gguf"], "fp16", ["m-F16.gguf"]),
        (["m-BF16.gguf", "m.fp16.gguf"], "F16", ["m.fp16.gguf"]),
        ([*GGUFS, "m-UD-Q4_K_XL.gguf"], "Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        (["m-UD-Q4_K_XL.gguf", "m-Q4_K_XL.gguf"], "q4-k-xl", ["m-Q4_K_XL.gguf"]),
        (["m-Q5_0-imat.gguf", "m-Q6_K-imat.gguf"], "Q6_K", ["m-Q6_K-imat.gguf"]),
        # Accessories, and models that are named like them
        ([*ACCESSORIES, "m-Q8_0.gguf"], "Q8_0", ["m-Q8_0.gguf"]),
        ([*ACCESSORIES, "m-Q2_K.gguf"], None, ["m-Q2_K.gguf"]),
        (["m-eagle3-Q8_0.gguf", "m-Q8_0.gguf"], None, ["m-Q8_0.gguf"]),
        (["m-MTP-Q8_0.gguf"], None, ["m-MTP-Q8_0.gguf"]),
        (["m-IQ4_XS-imatrix.gguf"], None, ["m-IQ4_XS-imatrix.gguf"]),
        (ACCESSORIES, "mtp-m-Q8_0.gguf", ACCESSORIES[:1]),
    ],
)
def test_a_variant_names_its_files_alone(files, variant, expected):
    assert hub_files.variant_files("o/r", files, variant) == expected


@pytest.mark.parametrize("variant", ["Q4_K", "F16", "Q8_0", "m", "other/m-Q4_K_M.gguf"])
def test_an_unknown_quantisation_lists_those_there_are(variant):
    with pytest.raises(NoSuchModelError, match=r"o/r:Q4_K_M\. It has Q4_K_M, Q4_K_S\."):
        hub_files.variant_files("o/r", GGUFS + ACCESSORIES, variant)


@pytest.mark.parametrize(
    "files",
    [["m-Q2_K.gguf", "m-Q3_K.gguf"], ["m-Q4_K_M.gguf", "m-chat-Q4_K_M.gguf", "m-Q8_0.gguf"], ONNX],
)
def test_a_bare_name_does_not_guess(files):
    with pytest.raises(NoSuchModelError, match="Name one of the quantisations"):
        hub_files.variant_files("o/r", files, None)


def test_accessories_alone_are_no_model():
    with pytest.raises(NoSuchModelError, match=r"accessories of another.* o/r:mtp-m-Q8_0\.gguf"):
        hub_files.variant_files("o/r", ACCESSORIES, None)


@pytest.mark.parametrize("revision", ["..%2F..%2Fx", "%2Fetc", "a%5Cb"])
def test_a_url_cannot_make_a_path_of_its_revision(revision):
    with pytest.raises(NoSuchModelError, match="not the address of a model"):
        parse_url(f"https://huggingface.co/o/r/tree/{revision}")
