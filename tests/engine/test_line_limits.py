import re

from hypothesis import given
from hypothesis import strategies as st

from stoker.core.requests import LineLimits
from stoker.engine.detokenizer import Detokenizer
from stoker.engine.line_limits import LineWatcher
from tests.engine.fakes import Clock
from tests.engine.test_detokenizer import Slices


@given(st.text("aé \t\n", max_size=30), st.sets(st.integers(0, 60)), st.integers(0, 3))
def test_a_line_indented_too_little_ends_the_reply_however_it_is_split(text, cuts, indent):
    tokenizer, lines = Slices(text, cuts), LineWatcher(LineLimits(indent), Clock())
    detokenizer, pieces = Detokenizer(tokenizer, (), lines), []
    for token in range(len(tokenizer.tokens)):
        if not lines.reached:
            pieces += detokenizer.push(token, None)
    found = indent and re.search(rf"\n[ \t]{{0,{indent - 1}}}(?=[^ \t])", text)
    said = "".join(piece.text for piece in pieces + detokenizer.flush())
    assert (said, lines.reached) == (text[: found.end()] if found else text, bool(found))


def test_time_counts_from_the_first_token_and_ends_the_reply_with_a_line():
    clock = Clock()
    lines = LineWatcher(LineLimits(seconds=1), clock)
    for clock.now, text in [(10, "a\n"), (10.9, "b\n"), (11.1, "c")]:
        assert (lines.admit(text), lines.reached) == (text, False)
    assert (lines.admit(";\n  d"), lines.reached) == (";\n", True)
