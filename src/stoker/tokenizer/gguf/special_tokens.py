"""The tokens that are found by their spelling before any merging, and what each one means.

Many files mistype their markers and name only one end token, so some are known by spelling alone.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from stoker.tokenizer.gguf.vocabulary import TokenType, Vocabulary

# fmt: off
_ENDS = frozenset({
    "</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>",
    "<|im_end|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>",
    "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<EOT>", "_<EOT>", "[EOT]", "[e~[",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
})
_FILL_IN_THE_MIDDLE = frozenset({
    *(form.format(part) for form in ("<|fim_{}|>", "<fim-{}>", "<fim_{}>", "<|code_{}|>", "<|{}|>")
      for part in ("prefix", "suffix", "middle")),
    *(f"<\uff5cfim\u2581{part}\uff5c>" for part in ("begin", "hole", "end")),
    *(f"{space}<{part}>" for space in ("", "\u2581") for part in ("PRE", "SUF", "MID")),
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]",
    "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>",
})
# fmt: on
_HARMONY = frozenset({"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"})
_GEMMA_TURN = "<start_of_turn>"
"""Ollama's earlier files type it as a normal token."""
_GEMMA_IMAGE = frozenset({"<start_of_image>", "<end_of_image>"})
"""All of its files do so with these."""
_KNOWN = {
    each.encode() for each in (*_ENDS, *_FILL_IN_THE_MIDDLE, *_HARMONY, _GEMMA_TURN, *_GEMMA_IMAGE)
}
_CONTROL_TYPES = frozenset({TokenType.UNKNOWN, TokenType.CONTROL})
_SPECIAL_TYPES = _CONTROL_TYPES | {TokenType.USER_DEFINED}
_WHITE_SPACE = re.compile(r"\s*", re.ASCII)


class SpecialTokens:
    """Control tokens are read only where asked for, and user-defined ones in any text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens, types = vocabulary.tokens, vocabulary.types
        found = {
            spelling.decode(errors="replace"): token
            for token, (spelling, kind) in enumerate(zip(tokens, types, strict=True))
            if spelling and (kind in _SPECIAL_TYPES or spelling in _KNOWN)
        }
        ends = _ends_among(found)
        markers = ends | _FILL_IN_THE_MIDDLE | _GEMMA_IMAGE
        if types[found.get(_GEMMA_TURN, 0)] == TokenType.NORMAL:
            markers |= {_GEMMA_TURN}
        self.controls = {
            token: spelling
            for spelling, token in found.items()
            # A padding token is sometimes a plain character, which must stay text.
            if len(spelling) > 1 and (types[token] in _CONTROL_TYPES or spelling in markers)
        }
        plain = {
            spelling: token
            for spelling, token in found.items()
            if token not in self.controls
            and (types[token] in _SPECIAL_TYPES or spelling in _HARMONY)
            and (spelling != "</s>" or spelling in ends)
        }
        every = plain | {spelling: token for token, spelling in self.controls.items()}
        self.ids = frozenset(every.values())
        named = {vocabulary.roles.get(role) for role in ("eot", "eom")}
        self.ends = {t for t, spelling in self.controls.items() if spelling in ends or t in named}
        stripping = _stripping(vocabulary, every)
        self._finders = {True: _Finder(every, stripping), False: _Finder(plain, stripping)}

    def split(self, text: str, *, controls: bool) -> list[int | str]:
        """Special tokens, and the text between them."""
        return [part for part in self._finders[controls].split(text) if part != ""]


def _ends_among(spellings: Mapping[str, int]) -> frozenset[str]:
    ends = _ENDS.intersection(spellings)
    if ends & {"<|call|>", "<|calls|>"} and ends & {"<|return|>", "<|flush|>"}:
        ends -= {"<|end|>"}  # In gpt-oss and its kin, it ends only one message of a reply.
    if "<|tool_response>" in ends:
        ends -= {"</s>"}  # In Gemma 4, it is HTML.
    return ends


def _stripping(vocabulary: Vocabulary, spellings: Mapping[str, int]) -> set[str]:
    """The tokens that swallow the white space after them. The format has no place for this."""
    if re.search("phi-?3", vocabulary.name.lower()):
        return spellings.keys() - {"<unk>", "<s>", "<|endoftext|>"}
    return set()


class _Finder:
    """Finds the longest token at each place. A pattern of thousands would compile slowly."""

    def __init__(self, ids: Mapping[str, int], stripping: Container[str]) -> None:
        self._ids = ids
        self._stripping = stripping
        lengths = defaultdict(set)
        for spelling in ids:
            lengths[spelling[0]].add(len(spelling))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}
        self._start = re.compile("|".join({re.escape(each[:2]) for each in ids}) or "(?!)")

    def split(self, text: str) -> Iterator[int | str]:
        done = at = 0
        while start := self._start.search(text, at):
            at = start.start()
            candidates = (text[at : at + length] for length in self._lengths[text[at]])
            if spelling := next(filter(self._ids.__contains__, candidates), None):
                yield from (text[done:at], self._ids[spelling])
                at += len(spelling)
                if spelling in self._stripping and (space := _WHITE_SPACE.match(text, at)):
                    at = space.end()
                done = at
            else:
                at += 1
        yield text[done:]
