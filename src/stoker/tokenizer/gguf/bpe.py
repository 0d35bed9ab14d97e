"""Plain text to ids, by byte-pair encoding in the tokenizers library."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from tokenizers.pre_tokenizers import ByteLevel

from stoker.core.garbage import without_garbage_collection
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
    """The library is never told of the control tokens, so no text can merge into one."""

    def __init__(self, vocabulary: Vocabulary, scheme: Scheme, controls: Collection[int]) -> None:
        with without_garbage_collection():  # Half a million pairs would keep setting it off.
            self._library, self._stand_ins = _build(vocabulary, scheme, controls)
        release_free_memory()

    def encode(self, text: str) -> list[int]:
        slices = [text[at : at + _LONGEST_TEXT] for at in range(0, len(text), _LONGEST_TEXT)]
        # Unlike `encode`, this lets go of the GIL, so a long prompt holds up no stream.
        encodings = self._library.encode_batch_fast(slices, add_special_tokens=False)
        ids = list(chain.from_iterable(encoding.ids for encoding in encodings))
        if self._stand_ins.keys().isdisjoint(ids):
            return ids
        return [each for token in ids for each in self._stand_ins.get(token, (token,))]


def _build(
    vocabulary: Vocabulary, scheme: Scheme, controls: Collection[int]
) -> tuple[Tokenizer, dict[int, list[int]]]:
    """A character with no token may still merge with others, or keep its neighbours apart. So it
    gets a stand-in, an id beyond the vocabulary. These come back with the ids that each becomes."""
    spellings = [token.decode(errors="surrogateescape") for token in vocabulary.tokens]
    ids = {spelling: token for token, spelling in enumerate(spellings)}
    every = "".join(spellings)
    left_out = {"", *(spellings[token] for token in controls)}
    if _NOT_UTF8.search(every):
        left_out.update(filter(_NOT_UTF8.search, spellings))
    for spelling in left_out:
        ids.pop(spelling, None)
    characters = ByteLevel.alphabet() if scheme.byte_level else set(_NOT_UTF8.sub("", every))
    stand_ins = {}
    for token, character in enumerate([c for c in characters if c not in ids], len(spellings)):
        ids[character] = token
        stand_ins[token] = [] if scheme.byte_level else _byte_tokens(character, ids)
    if scheme.by_score:
        merges = _merges_by_score(vocabulary, spellings, ids)
    else:
        merges = _listed_merges(vocabulary, ids, left_out)
    return _assemble(ids, merges, scheme), stand_ins


def _byte_tokens(character: str, ids: Mapping[str, int]) -> list[int]:
    return [ids[name] for byte in character.encode() if (name := f"<0x{byte:02X}>") in ids]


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
    held = dict(zip(ids, ids, strict=True)).get  # Sharing the strings lowers the peak by a quarter.
    return [
        (left, right)
        for spelling in ranked
        if spelling in ids
        for cut in range(1, len(spelling))
        if (right := held(spelling[cut:])) and (left := held(spelling[:cut]))
    ]
