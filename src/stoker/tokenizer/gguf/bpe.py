"""Plain text to ids, by byte-pair encoding in the tokenizers library."""

import gc
import logging
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from stoker.core.memory import release_free_memory
from stoker.tokenizer.gguf.schemes import Scheme
from stoker.tokenizer.gguf.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_SPACE = "\u2581"
_WHITE_SPACE = f"{_SPACE}\n\t"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_LONGEST_TEXT = 2**21
"""The library panics when a pattern backtracks ten million times."""


class Bpe:
    """Built when it first meets text, as that takes most of a tokenizer's time and memory. A
    worker needs it only for grammars.

    The library is never told of the control tokens, so no text can merge into one.
    """

    def __init__(self, vocabulary: Vocabulary, scheme: Scheme, controls: Collection[int]) -> None:
        self._vocabulary = vocabulary
        self._scheme = scheme
        self._controls = controls
        self._building = threading.Lock()
        self._library: Tokenizer | None = None
        self._stand_ins: dict[int, list[int]] = {}
        """Ids beyond the vocabulary, for characters that have no token, and what each becomes."""

    def encode(self, text: str) -> list[int]:
        slices = [text[at : at + _LONGEST_TEXT] for at in range(0, len(text), _LONGEST_TEXT)]
        # Unlike `encode`, this lets go of the GIL, so a long prompt holds up no stream.
        encodings = self._built().encode_batch_fast(slices, add_special_tokens=False)
        ids = list(chain.from_iterable(encoding.ids for encoding in encodings))
        if self._stand_ins.keys().isdisjoint(ids):
            return ids
        return [each for token in ids for each in self._stand_ins.get(token, (token,))]

    def _built(self) -> Tokenizer:
        with self._building:
            if self._library is None:
                with _without_garbage_collection():
                    self._library = self._build()
                release_free_memory()
            return self._library

    def _build(self) -> Tokenizer:
        vocabulary, scheme = self._vocabulary, self._scheme
        spellings = [token.decode(errors="surrogateescape") for token in vocabulary.tokens]
        ids = {spelling: token for token, spelling in enumerate(spellings)}
        every = "".join(spellings)
        left_out = {"", *(spellings[token] for token in self._controls)}
        if _NOT_UTF8.search(every):
            left_out.update(filter(_NOT_UTF8.search, spellings))
        for spelling in left_out:
            ids.pop(spelling, None)
        self._add_stand_ins(ids, ByteLevel.alphabet() if scheme.byte_level else set(every))
        if scheme.by_score:
            return _assemble(ids, _merges_by_score(vocabulary, spellings, ids), scheme)
        return _assemble(ids, _listed_merges(vocabulary, ids, left_out), scheme)

    def _add_stand_ins(self, ids: dict[str, int], characters: Iterable[str]) -> None:
        """Such a character may still merge with others, or keep its neighbours apart."""
        for character in characters:
            if character not in ids and not _NOT_UTF8.match(character):
                ids[character] = token = len(self._vocabulary.tokens) + len(self._stand_ins)
                data = b"" if self._scheme.byte_level else character.encode()
                names = (f"<0x{byte:02X}>" for byte in data)
                self._stand_ins[token] = [ids[name] for name in names if name in ids]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Half a million pairs would set it off again and again, for a fifth of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _assemble(ids: dict[str, int], merges: list[tuple[str, str]], scheme: Scheme) -> Tokenizer:
    model = models.BPE(
        ids, merges, byte_fallback=not scheme.byte_level, ignore_merges=scheme.ignore_merges
    )
    tokenizer = Tokenizer(model)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in scheme.patterns]
    if scheme.byte_level:
        steps.append(ByteLevel(add_prefix_space=False, use_regex=False))
    else:
        tokenizer.normalizer = normalizers.Replace(" ", _SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def _listed_merges(
    vocabulary: Vocabulary, ids: Mapping[str, int], left_out: Collection[str]
) -> list[tuple[str, str]]:
    """Each is checked, as the library panics over some that name no token."""
    listed = (vocabulary.merges or b"").decode(errors="surrogateescape").split("\0")
    merges, damaged = [], 0
    # Of two equal merges the first counts, and the library would take the last.
    for merge in dict.fromkeys(listed):
        left, _, right = merge.partition(" ")
        if left in ids and right in ids and left + right in ids:
            merges.append((left, right))
        elif not all(each in ids or each in left_out for each in (left, right, left + right)):
            damaged += 1
    if damaged:
        log.warning(
            "%s has merges that name no token, which are ignored: %d of %d. If replies are poor, "
            "take another conversion of the model.",
            *(vocabulary.path, damaged, len(listed)),
        )
    return merges


def _merges_by_score(
    vocabulary: Vocabulary, spellings: Sequence[str], ids: Mapping[str, int]
) -> list[tuple[str, str]]:
    """SentencePiece joins any two neighbours that make a token, the best score first.

    Among equal scores it takes the leftmost pair, which ranks cannot express. Real vocabularies
    tie only in runs of white space, and there putting the longest first comes to the same.
    """
    scores = vocabulary.scores or [0] * len(spellings)
    words = [token for token, each in enumerate(spellings) if each.strip(_WHITE_SPACE)]
    runs = [token for token, each in enumerate(spellings) if not each.strip(_WHITE_SPACE)]
    runs.sort(key=lambda token: -len(spellings[token]))
    if min(scores) == max(scores):
        log.warning(
            "%s gives every token the same score, so they are merged in the order of their ids, "
            "as SentencePiece numbers them. llama.cpp splits such a file's text otherwise.",
            vocabulary.path,
        )
    ranked = (spellings[t] for t in sorted(words + runs, key=scores.__getitem__, reverse=True))
    held = dict(zip(ids, ids, strict=True)).get  # Sharing the strings saves a third of the memory.
    return [
        (left, right)
        for spelling in ranked
        if spelling in ids
        for cut in range(1, len(spelling))
        if (right := held(spelling[cut:])) and (left := held(spelling[:cut]))
    ]
