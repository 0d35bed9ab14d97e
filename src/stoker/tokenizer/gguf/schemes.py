"""How each family of vocabularies reads text. A GGUF file only names its family.

The patterns split as llama.cpp's do, also where those only approximate the original model's.
"""

import logging
from dataclasses import dataclass, replace

from stoker.core.errors import UnsupportedModelError
from stoker.tokenizer.gguf.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Scheme:
    patterns: tuple[str, ...]
    """Each in turn cuts the text at both ends of its matches. No token spans a cut."""
    byte_level: bool = True
    """Or else tokens are spelled as in SentencePiece, and rare characters fall back to bytes."""
    by_score: bool = False
    """Whether merges follow from the tokens' scores, and are not listed."""
    ignore_merges: bool = False
    """Whether a word that is a token is taken whole."""
    adds_bos: bool = False
    """Unless the file says otherwise. So too for the space."""
    adds_space: bool = False


_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_UPPER, _LOWER = r"[\p{L}&&[^a-z]]", r"[\p{L}&&[^A-Z]]"
_CJK = r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}&&\S]+"
_BLOOM = r" ?[^()|\s.,!?\x{2026}\x{3002}\x{ff0c}\x{3001}\x{964}\x{6d4}\x{60c}]+"
_DEEPSEEK_WORD = (
    "\\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af"
    "\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1"
    "\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd"
    "\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d"
    "\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
    "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec"
    "\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128"
    "\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b"
    "\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787"
    "\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)
_DEEPSEEK_LLM = (
    r"[\r\n]",
    _DEEPSEEK_WORD,
    r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3001}\x{3002}]+",
    r"(?<!\s)\s+\z",  # Without the look-behind, it takes quadratic time.
    _CJK,
    r"\p{N}+",
)
_DEEPSEEK_V3 = (
    _DIGITS,
    r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)


def _words(number: str, letter: str = r"\p{L}", after_signs: str = r"[\r\n]*") -> str:
    """GPT-4's pattern, which most later models vary."""
    signs = rf" ?[^\s{letter}\p{{N}}]+{after_signs}"
    return f"{_CONTRACTION}|{_LEAD}[{letter}]+|{number}|{signs}|{_SPACES}"


def _cased_words(number: str, ending: str = "") -> str:
    """GPT-4o's pattern, in which a capital begins a new word."""
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_FAMILIES = {
    "default": Scheme((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum": Scheme(
        (_GPT2,)
    ),
    "starcoder refact command-r smollm codeshell exaone minerva-7b mellum2": Scheme(
        (_DIGIT, _GPT2)
    ),
    "falcon": Scheme((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2": Scheme(
        (_words(_DIGITS),), ignore_merges=True, adds_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": Scheme((_words(_DIGITS),)),
    "glm4 glm5": Scheme((_words(_DIGITS),), ignore_merges=True),
    "minicpm5": Scheme((_DIGITS, _words(r"\p{N}+")), ignore_merges=True),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan solar-open megrez kormo grok-2 bailingmoe "
    "bailingmoe2 llada-moe": Scheme((_words(_DIGIT),)),
    "qwen35": Scheme((_words(_DIGIT, r"\p{L}\p{M}"),)),
    "seed-coder": Scheme((_words(_DIGIT, after_signs=""),)),
    "laguna": Scheme((r"\n+", _words(_DIGIT))),
    "tekken": Scheme((_cased_words(_DIGIT),), ignore_merges=True, adds_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2": Scheme((_cased_words(_DIGITS, f"(?:{_CONTRACTION})?"),)),
    "deepseek-llm": Scheme(_DEEPSEEK_LLM),
    "deepseek-coder": Scheme((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": Scheme(_DEEPSEEK_V3),
    "bloom poro-chat gpt3-finnish": Scheme((_BLOOM,)),
    "viking": Scheme((_BLOOM, _DIGIT)),
}
BYTE_LEVEL = {pre: scheme for names, scheme in _FAMILIES.items() for pre in names.split()}
"""By `tokenizer.ggml.pre`."""
GEMMA4 = Scheme((r"\n+",), byte_level=False, adds_bos=True)
_SENTENCEPIECE = Scheme((), byte_level=False, by_score=True, adds_bos=True, adds_space=True)

_LANDMARKS = {
    "llama-bpe": {128000: b"<|begin_of_text|>", 128001: b"<|end_of_text|>"},
    "qwen2": {151643: b"<|endoftext|>", 151644: b"<|im_start|>", 151645: b"<|im_end|>"},
    "gpt-4o": {199999: b"<|endoftext|>", 200002: b"<|return|>", 200005: b"<|channel|>"},
    "tekken": {3: b"[INST]", 4: b"[/INST]", 5: b"[AVAILABLE_TOOLS]", 9: b"[TOOL_CALLS]"},
}
"""Tokens that only one family has at these ids."""


def find_scheme(vocabulary: Vocabulary) -> Scheme:
    """Raises `UnsupportedModelError` for a vocabulary that only llama.cpp reads."""
    model, pre = vocabulary.model, vocabulary.pre
    if "gemma4" in (model, pre):  # Ollama's files call the model "llama".
        return GEMMA4
    if model == "llama":
        # No Gemma begins a text with a space, and Ollama's files leave that unsaid.
        return replace(_SENTENCEPIECE, adds_space=not vocabulary.architecture.startswith("gemma"))
    if model != "gpt2":
        raise UnsupportedModelError(
            f"{vocabulary.path} has a tokenizer of the kind {model!r}, which Stoker does not build."
        )
    if pre in ("", "default"):  # Ollama writes "default" for any that it does not know.
        pre = _infer_pre(vocabulary)
    if pre not in BYTE_LEVEL:
        raise UnsupportedModelError(
            f"{vocabulary.path} names the pre-tokenizer {pre!r}, which Stoker does not know."
        )
    return BYTE_LEVEL[pre]


def _infer_pre(vocabulary: Vocabulary) -> str:
    tokens = vocabulary.tokens
    for pre, landmarks in _LANDMARKS.items():
        if all(at < len(tokens) and tokens[at] == token for at, token in landmarks.items()):
            log.info(
                "%s names no pre-tokenizer. Its vocabulary is that of %r, which is used.",
                *(vocabulary.path, pre),
            )
            return pre
    log.warning(
        "%s names no pre-tokenizer in tokenizer.ggml.pre, so llama.cpp's default is used. It may "
        "split text otherwise than in training, which makes replies worse, above all with numbers "
        "and code. Take a newer conversion of the model.",
        vocabulary.path,
    )
    return "default"
