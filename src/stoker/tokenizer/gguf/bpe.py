"""Plain text to ids, by byte-pair encoding in the tokenizers library."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from stoker.tokenizer.gguf.schemes import Scheme
from stoker.tokenizer.gguf.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_SPACE = "\u2581"
_WHITE_SPACE = f"{_SPACE}\n\t"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Bpe:
    """The library is never told of the control tokens, so no text can merge into one."""

    def __init__(self, vocabulary: Vocabulary, scheme: Scheme, controls: Collection[int]) -> None:
        spellings = [token.decode(errors="surrogateescape") for token in vocabulary.tokens]
        ids = {spelling: token for token, spelling in enumerate(spellings)}
        characters = set("".join(spellings))
        self._stand_ins: dict[int, list[int]] = {}
        """Ids beyond the vocabulary, for characters that have no token, and what each becomes."""
        fallback = {} if scheme.byte_level else _byte_tokens(ids)
        left_out = {"", *(spellings[token] for token in controls)}
        if _NOT_UTF8.search("".join(characters)):
            left_out.update(filter(_NOT_UTF8.search, spellings))
        for spelling in left_out:
            ids.pop(spelling, None)
        if scheme.byte_level:
            characters = set(pre_tokenizers.ByteLevel.alphabet())
        for character in sorted(characters):
            if character not in ids and not _NOT_UTF8.match(character):
                ids[character] = token = len(spellings) + len(self._stand_ins)
                data = character.encode()
                self._stand_ins[token] = [fallback[byte] for byte in data if byte in fallback]
        if scheme.by_score:
            merges = _merges_by_score(vocabulary, spellings, ids)
        else:
            merges = _listed_merges(vocabulary, ids, left_out)
        self._library = _assemble(ids, merges, scheme)

    def encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        # Unlike `encode`, this lets go of the GIL, so a long prompt holds up no stream.
        for encoding in self._library.encode_batch_fast(texts, add_special_tokens=False):
            ids = encoding.ids
            if not self._stand_ins.keys().isdisjoint(ids):
                ids = [each for token in ids for each in self._stand_ins.get(token, (token,))]
            yield ids


def _byte_tokens(ids: Mapping[str, int]) -> dict[int, int]:
    return {byte: ids[name] for byte in range(256) if (name := f"<0x{byte:02X}>") in ids}


def _assemble(ids: dict[str, int], merges: list[tuple[str, str]], scheme: Scheme) -> Tokenizer:
    model = models.BPE(
        ids, merges, byte_fallback=not scheme.byte_level, ignore_merges=scheme.ignore_merges
    )
    tokenizer = Tokenizer(model)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in scheme.patterns]
    if scheme.byte_level:
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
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
    return [
        (left, right)
        for spelling in ranked
        if spelling in ids
        for cut in range(1, len(spelling))
        if (right := spelling[cut:]) in ids and (left := spelling[:cut]) in ids
    ]
