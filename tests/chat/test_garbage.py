"""No grammar holds a model that was offered no tools, or one cut off, so parsers take anything."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chat.rig import rig_for, tool
from tests.support.reference import reference_files

TOOLS = [tool("now"), tool("look", type="object", properties={"at": {"type": "integer"}})]
SCRAPS = [
    *"{}[]()\"'\\,:=<>\n é",
    *(
        "now",
        "look",
        "at",
        "1",
        "null",
        "call:",
        '{"name": "',
        '", "arguments": ',
        '"parameters": ',
    ),
    *("<function=", "</function>", "<parameter=", "</parameter>", " to=functions.", "```json\n"),
    *("analysis", "commentary", "final", "assistant", "function", "\\u", "[" * 2000),
]


@pytest.mark.parametrize("path", reference_files("templates/*.jinja"))
@settings(max_examples=40)
@given(data=st.data(), special=st.booleans(), reason=st.sampled_from(["stop", "length"]))
def test_any_reply_becomes_whole_blocks_however_it_is_cut(path, data, special, reason):
    rig = rig_for(path.name, special)
    markers = list(rig_for(path.name).tokenizer.controls.values())
    trigger = rig.prompt(tools=TOOLS).expectation.call_format.trigger
    words = st.sampled_from(SCRAPS) | st.sampled_from(markers) | st.just(trigger)
    reply = "".join(data.draw(st.lists(words, max_size=30)))

    def blocks(split):
        choice = rig.read(rig.process(tools=TOOLS), rig.pieces(reply, split), reason)
        return [(block.kind, block.name, text) for block, text in choice.blocks], choice.reason

    assert blocks(list) == blocks(re.compile("(?s).{1,7}").findall)
