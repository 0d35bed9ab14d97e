import unicodedata

from stoker.engine.vocabulary import Vocabulary
from tests.chat.rig import END, Bytes


class Meddling(Bytes):
    """Like SentencePiece, it normalises a text and begins it with a space."""

    def encode(self, text, **options):
        assert options["controls"], "plain mode would copy a real tokenizer in mid-reply"
        return super().encode(" " + unicodedata.normalize("NFKC", text), **options)


def test_forced_text_is_spelled_exactly_whatever_the_tokenizer_would_do_to_it():
    tokenizer = Meddling([END])
    [end] = tokenizer.controls
    vocabulary = Vocabulary(tokenizer, frozenset({end}))
    for text in ("name", '": "', "\ufb01ne", END, ""):
        tokens = vocabulary.encode(text, controls=False)
        assert tokenizer.decode(tokens) == text
        assert end not in tokens
    assert len(vocabulary.encode("name", controls=False)) == 1
    assert vocabulary.encode(END, controls=True) == [end]
