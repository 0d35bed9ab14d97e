"""The fields of other servers and other APIs, each sorted once for every route that generates.

A synonym is obeyed. What Stoker lacks is refused if a reply would break its promise. Whatever is
not listed is a hint, and is named as ignored: so are samplers that only tilt the odds, such as
`mirostat`. Output formats, of which any two may conflict, are listed in `formats.py`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import AliasChoices

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json

Api = Literal["chat", "completions", "responses", "messages", "ollama", "infill"]


class ThreadNotFoundError(InvalidRequestError):
    code = "thread_not_found"


@dataclass(frozen=True, slots=True)
class _Unsupported:
    paths: tuple[str, ...]
    cure: str
    neutral: tuple[Any, ...] = ()
    """The values that ask for nothing, beside false, zero and what is empty."""
    moot: Callable[[Any, Json], object] = lambda value, body: False
    """Whether the reply to this body is right without it."""
    apis: tuple[Api, ...] = get_args(Api)
    error: type[InvalidRequestError] = InvalidRequestError


_WRAPPERS = ("extra_body", "nvext", "options")
"""What Python's SDKs would have unpacked, and where NVIDIA and Ollama keep their fields."""

_SYNONYMS = (
    (
        *("max_tokens", "max_completion_tokens", "max_output_tokens"),
        *("max_new_tokens", "n_predict", "num_predict"),
    ),
    ("stop_sequences", "stop_sequence", "stopping_strings"),
    ("n", "n_cmpl"),
    ("ignore_eos", "ban_eos_token"),
    ("repetition_penalty", "repeat_penalty", "rep_pen"),
    ("repetition_penalty_range", "rep_pen_range"),
    ("typical_p", "typical"),
    ("seed", "random_seed", "sampler_seed"),
    ("system", "instructions", "system_prompt"),
    ("reasoning", "thinking", "think", "enable_thinking"),
    (
        *("thinking_budget", "thinking_token_budget"),
        *("thinking_budget_tokens", "reasoning_budget_tokens"),
    ),
)

_UNSUPPORTED = (
    _Unsupported(
        ("min_tokens", "min_new_tokens", "min_length"),
        "Leave it out, or set ignore_eos to go on to the limit.",
        neutral=(0,),
        moot=lambda value, body: value == 1 or body.get("ignore_eos"),
    ),
    _Unsupported(
        ("bad_words", "banned_strings", "banned_tokens", "custom_token_bans"),
        "Give the tokens a logit_bias of -100 instead.",
    ),
    _Unsupported(("no_repeat_ngram_size",), "Use repetition_penalty instead.", neutral=(0,)),
    _Unsupported(
        ("allowed_token_ids", "structural_tag", "guided_structural_tag"),
        "Use structured_outputs or tools instead.",
    ),
    _Unsupported(
        ("grammar_lazy",),
        "A grammar holds from the first token.",
        neutral=(False,),
        moot=lambda value, body: not (body.get("grammar") or body.get("json_schema")),
    ),
    _Unsupported(("stop_regex",), "Use stop instead."),
    _Unsupported(
        ("include_stop_str_in_output", "no_stop_trim"),
        "A reply never holds the string that stopped it.",
        neutral=(False,),
        moot=lambda value, body: not (body.get("stop") or body.get("stop_sequences")),
    ),
    _Unsupported(("use_beam_search",), "Ask for n choices with logprobs.", neutral=(False,)),
    _Unsupported(("num_beams",), "Ask for n choices with logprobs.", neutral=(1,)),
    _Unsupported(
        ("best_of",),
        "Ask for n choices with logprobs.",
        neutral=(1,),
        moot=lambda value, body: str(value) == str(body.get("n")),
    ),
    _Unsupported(
        ("n",),
        "Send one request for each reply.",
        neutral=(1,),
        apis=("responses", "messages"),
    ),
    _Unsupported(
        ("n", "n_cmpl"), "Send one request for each reply.", neutral=(1,), apis=("infill", "ollama")
    ),
    _Unsupported(
        ("echo",),
        "The reply holds only the new text.",
        neutral=(False,),
        moot=lambda value, body: not body.get("continue_final_message"),
        apis=("chat",),
    ),
    _Unsupported(
        ("input_prefix", "input_suffix"),
        "Send prompt and suffix, or use POST /infill.",
        apis=("completions",),
    ),
    _Unsupported(
        ("system", "system_prompt"), "Write it into the prompt.", apis=("completions", "infill")
    ),
    _Unsupported(("prompt_embeds", "input_ids"), "Send token ids as a completion's prompt."),
    _Unsupported(("image_data",), "Send images within a chat's messages."),
    _Unsupported(
        ("images",),
        "Send images within a chat's messages.",
        moot=lambda value, body: "messages" not in body,  # Then it is /api/generate's own field.
        apis=("ollama",),
    ),
    _Unsupported(
        ("images",),
        "Send images within a chat's messages.",
        apis=("chat", "completions", "responses", "messages", "infill"),
    ),
    _Unsupported(("lora", "lora_path"), "Serve the adapter, and send its name as `model`."),
    _Unsupported(("logits_processors", "custom_logit_processor"), "Leave it out."),
    _Unsupported(
        ("chat_template",),
        "Set the model's template in stoker.toml.",
        apis=("chat", "responses", "messages", "ollama"),
    ),
    _Unsupported(
        ("text.format",),
        "Send it as response_format.",
        neutral=({"type": "text"},),
        moot=lambda value, body: body.get("response_format"),
        apis=("chat", "completions", "messages", "ollama", "infill"),
    ),
    _Unsupported(
        ("output_config.format", "output_format.schema"),
        "Send it as response_format.",
        moot=lambda value, body: body.get("response_format"),
        apis=("chat", "completions", "responses", "infill"),
    ),
    _Unsupported(
        ("previous_response_id",), "Send the whole conversation.", apis=("chat", "messages")
    ),
    _Unsupported(
        ("messages",),
        "Send them as input.",
        moot=lambda value, body: body.get("input"),
        apis=("responses",),
    ),
    _Unsupported(("conversation",), "Use previous_response_id instead.", apis=("responses",)),
    _Unsupported(
        ("prompt",),
        "In place of a stored prompt, send instructions and input.",
        apis=("responses",),
    ),
    _Unsupported(("compaction",), "Ask for a summary in a message instead.", apis=("messages",)),
    _Unsupported(
        ("resumption.token",), "End messages with the turn to continue.", apis=("messages",)
    ),
    _Unsupported(
        ("thread.previous_message_id",),
        "Stoker keeps no threads, so send the whole conversation.",
        apis=("messages",),
        error=ThreadNotFoundError,
    ),
)


def spellings(name: str) -> AliasChoices:
    """For a field's `validation_alias`. If a body has several, `name` overrides the others."""
    [group] = (group for group in _SYNONYMS if name in group)
    return AliasChoices(name, *(other for other in group if other != name))


def screened(body: Json, api: Api) -> Json:
    """The body with its wrappers unpacked, unless it asks for what Stoker cannot do."""
    body = _unpacked(body)
    for row in _UNSUPPORTED:
        for path in row.paths if api in row.apis else ():
            value = _at(body, path)
            if not value or value in (*row.neutral, *map(json.dumps, row.neutral)):
                body.pop(path, None)
            elif not row.moot(value, body):
                raise row.error(f"{path} is not supported here. {row.cure}", param=path)
    return body


def _unpacked(body: Json) -> Json:
    """A wrapper keeps the fields that the body overrides, and is then named as ignored."""
    body = dict(body)
    for name in _WRAPPERS:
        if isinstance(wrapped := body.get(name), dict):
            free = {key: value for key, value in wrapped.items() if body.get(key) in (None, value)}
            body |= free | {name: {key: wrapped[key] for key in wrapped.keys() - free} or None}
    return body


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
