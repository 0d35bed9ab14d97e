"""The manual keeps up with the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from stoker.cli.settings import DEFAULT_MODEL, Settings
from stoker.dialects.chat import ChatBody
from stoker.dialects.completions import CompletionBody
from stoker.dialects.infill import InfillBody
from stoker.formats.encoder_card import GGUF_BERTS, GGUF_DECODERS
from stoker.formats.ollama_gguf.layouts import RESTATEMENTS
from stoker.models.architectures import ARCHITECTURES, GGUF_FAMILIES, NESTED
from stoker.models.encoders import ENCODERS
from tests.support.models import SMOL

ROOT = Path(__file__).parent.parent
SUPPORTED = ROOT / "docs/supported-models.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_every_setting_is_listed_and_no_other():
    listed = re.findall(r"^\| `--([a-z-]+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert {flag.replace("-", "_") for flag in listed} == set(Settings.model_fields) - {"models"}


def test_every_request_field_is_listed():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    for body in (ChatBody, CompletionBody, InfillBody):
        assert set(body.model_fields) <= listed


def test_every_architecture_is_listed():
    table = [line.split("|") for line in SUPPORTED.read_text().splitlines() if line.count("|") == 6]
    types, files = (
        {*re.findall(r"`(.+?)`", " ".join(row[at] for row in table[1:]))} for at in (2, 3)
    )
    assert types == {*ARCHITECTURES, *NESTED, *ENCODERS}
    assert files == {*GGUF_FAMILIES, *GGUF_DECODERS, *GGUF_BERTS, *RESTATEMENTS}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readmes_example_runs(smol):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    code = code.replace("http://127.0.0.1:8000", smol.url).replace(DEFAULT_MODEL, SMOL)
    assert "Paris" in subprocess.check_output([sys.executable, "-c", code], text=True)
