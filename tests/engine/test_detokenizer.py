from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from stoker.engine.detokenizer import Detokenizer

texts = st.text("ab é🦊", max_size=30)


class Slices:
    def __init__(self, text, cuts):
        data = text.encode()
        ends = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
        self.tokens = [data[start:end] for start, end in pairwise(ends)]
        self.controls = {}

    def token_bytes(self, token):
        return self.tokens[token]


@given(
    texts,
    st.sets(st.integers(0, 120)),
    st.lists(st.text("ab é🦊", min_size=1, max_size=4), max_size=3),
)
def test_however_text_is_split_it_ends_just_before_the_first_stop(text, cuts, stops):
    tokenizer = Slices(text, cuts)
    detokenizer = Detokenizer(tokenizer, stops)
    sent = ""
    for token in range(len(tokenizer.tokens)):
        sent += "".join(piece.text for piece in detokenizer.push(token, None))
        if detokenizer.stopped_by:
            break
    sent += "".join(piece.text for piece in detokenizer.flush())
    hits = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    assert sent == text[: min(hits)[1] if hits else None]
    assert (detokenizer.stopped_by is not None) == bool(hits)


def test_text_is_held_only_while_it_could_become_a_stop():
    detokenizer = Detokenizer(Slices("xEN!", range(4)), ["END"])
    assert [[piece.text for piece in detokenizer.push(token, None)] for token in range(4)] == [
        ["x"],
        [],
        [],
        ["E", "N", "!"],
    ]


def test_a_character_left_unfinished_is_replaced():
    detokenizer = Detokenizer(Slices("🦊", [2]), [])
    assert detokenizer.push(0, None) == []
    assert [piece.text for piece in detokenizer.flush()] == ["\ufffd"]
