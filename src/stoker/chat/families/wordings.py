"""The words of each family's Go templates, as they appear in an outline."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stoker.chat.families import family
from stoker.chat.families.family import Family
from stoker.chat.families.outline import outline


@dataclass(frozen=True, slots=True)
class _Wording:
    family: Family
    phrases: tuple[str, ...]
    """All that a template may print, whitespace aside. Anything else is its author's own."""
    needs: tuple[str, ...]
    """What it must print, to the letter."""

    def fits(self, text: str) -> bool:
        longest_first = sorted(map(_squeezed, self.phrases), key=len, reverse=True)
        unexplained = re.sub("|".join(map(re.escape, longest_first)), "", _squeezed(text))
        return not unexplained and all(each in text for each in self.needs)


def _turns(opening: str, end: str) -> tuple[str, ...]:
    """`opening` has `{}` for the role. A last turn may be left open, so `end` stands alone."""
    return (
        opening.format("system") + "{system}",
        opening.format("user") + "{user}",
        opening.format("assistant") + "{assistant}",
        opening.format("{.Role}") + "{.Content}",
        opening.format("assistant"),
        "{assistant}",
        end,
    )


_CALL = '{"name": "{.Function.Name}", "arguments": {.Function.Arguments}}'

_CHATML = _turns("<|im_start|>{}", "<|im_end|>")
_CHATML_NEEDS = ("<|im_start|>assistant\n", "<|im_end|>")
_QWEN = (
    *_CHATML,
    """# Tools You may call one or more functions to assist with the user query.
    You are provided with function signatures within <tools></tools> XML tags:
    <tools> {"type": "function", "function": {.Function}} </tools>
    For each function call, return a json object with function name and arguments within
    <tool_call></tool_call> XML tags:
    <tool_call> {"name": <function-name>, "arguments": <args-json-object>} </tool_call>""",
    f"<tool_call> {_CALL} </tool_call>",
    "<|im_start|>user <tool_response> {tool} </tool_response>",
)
_QWEN_NEEDS = (*_CHATML_NEEDS, "<tools>")
_PAST_THOUGHT = "<think>{.Thinking}</think>"
_SWITCHES = (
    "{if .Think} /think /no_think",
    "{if and .IsThinkSet (not .Think)} <think> </think>",
)

_LLAMA3 = (*_turns("<|start_header_id|>{}<|end_header_id|>", "<|eot_id|>"), "<|begin_of_text|>")
_LLAMA3_NEEDS = ("<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>")
_LLAMA3_1 = (
    *_LLAMA3,
    "<|start_header_id|>system<|end_header_id|> Cutting Knowledge Date: December 2023 {system}",
    "Cutting Knowledge Date: December 2023",
    """When you receive a tool call response, use the output to format an answer to the orginal
    user question. You are a helpful assistant with tool calling capabilities.""",
    """<|start_header_id|>user<|end_header_id|> Given the following functions, please respond with
    a JSON for a function call with its proper arguments that best answers the given prompt.
    Respond in the format {"name": function name, "parameters": dictionary of argument name and
    its value}. Do not use variables. {.}""",
    "Question: {user} <|eot_id|> {user}",
    "{user} <|eot_id|> {user}",
    _CALL.replace('"arguments"', '"parameters"'),
    "<|start_header_id|>ipython<|end_header_id|> {tool}",
)

_GEMMA = (
    "<bos>",
    "<start_of_turn>user {user}",
    "<start_of_turn>user {system} {user}",
    "<start_of_turn>user {system} <end_of_turn>",
    "<start_of_turn>user {system} <start_of_turn>model {.Content}",
    "<start_of_turn>model",
    "{assistant}",
    "<end_of_turn>",
)

_INST = ("<s>", "[INST]", "{system}", "{user} [/INST]", "{assistant}", "</s>")
_MISTRAL = (
    *_INST,
    "[AVAILABLE_TOOLS] {.Tools} [/AVAILABLE_TOOLS]",
    f"[TOOL_CALLS] [{_CALL}]",
    '[TOOL_RESULTS] {"content": {tool}} [/TOOL_RESULTS]',
)
_SYSTEM = "[SYSTEM_PROMPT]{system}[/SYSTEM_PROMPT]"
_NAMED_CALL = "[TOOL_CALLS]{.Function.Name}[ARGS]{.Function.Arguments}"
_NUMBERED_CALL = "[TOOL_CALLS]{.Function.Name}[CALL_ID]{$i}[ARGS]{.Function.Arguments}"
_MINISTRAL3 = _Wording(
    family.MINISTRAL3,
    (*_MISTRAL, _SYSTEM, _NAMED_CALL, "[TOOL_RESULTS]{tool}[/TOOL_RESULTS]"),
    (_SYSTEM, _NAMED_CALL, "[INST]{user}"),
)
_DEFAULT_SYSTEM = re.compile(
    r"\{if not \$hasSystemPrompt\}\[SYSTEM_PROMPT\]"
    r"((?:[^{]|\{currentDate\}|\{yesterdayDate\})*?)\[/SYSTEM_PROMPT\]"
)

_HARMONY = (
    """<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.
    Knowledge cutoff: 2024-06 Current date: {currentDate}
    {if and .IsThinkSet .Think (ne .ThinkLevel "")} Reasoning: {.ThinkLevel}
    {else if or (not .IsThinkSet) (and .IsThinkSet .Think)} Reasoning: medium
    # Valid channels: analysis, commentary, final. Channel must be included for every message.
    Calls to these tools must go to the commentary channel: 'functions'.""",
    """<|start|>developer<|message|># Tools ## functions namespace functions {
    // {.Function.Description} type {.Function.Name} = (_: { // {.Description} {$name}:""",
    "| {$t} {index .Type 0}",
    "{$prop | toTypeScriptType}",
    ", }) => any; type {.Function.Name} = () => any; } // namespace functions",
    "# Instructions {system}",
    "<|start|>{.ToolName} to=assistant<|message|>{tool}",
    "<|start|>functions.{.ToolName} to=assistant<|message|>{tool}",
    "<|start|>assistant<|channel|>analysis<|message|>{.Thinking}",
    "<|start|>assistant<|channel|>final<|message|>{assistant}",
    """<|start|>assistant<|channel|> analysis commentary to=functions.{.Function.Name}
    <|constrain|>json<|message|>{.Function.Arguments}<|call|>""",
    "<|start|>{.Role}<|message|>{user}",
    "<|start|>assistant",
    "<|end|>",
)

_WORDINGS = (
    _Wording(family.CHATML, _CHATML, _CHATML_NEEDS),
    # The first Qwen3 came with Qwen2.5's template, so the vocabulary decides.
    _Wording(family.QWEN3, _QWEN, _QWEN_NEEDS),
    _Wording(family.QWEN2_5, (*_QWEN, _PAST_THOUGHT), _QWEN_NEEDS),
    _Wording(family.QWEN3, (*_QWEN, _PAST_THOUGHT, *_SWITCHES), _QWEN_NEEDS),
    _Wording(family.QWEN3_THINKING, (*_QWEN, _PAST_THOUGHT, "<think>"), _QWEN_NEEDS),
    _Wording(family.LLAMA3, _LLAMA3, _LLAMA3_NEEDS),
    _Wording(family.LLAMA3_1, _LLAMA3_1, _LLAMA3_NEEDS),
    _Wording(family.GEMMA, _GEMMA, ("<start_of_turn>model\n", "<end_of_turn>")),
    _Wording(family.PHI3, _turns("<|{}|>", "<|end|>"), ("<|assistant|>\n", "<|end|>")),
    _Wording(family.ZEPHYR, _turns("<|{}|>", "</s>"), ("<|assistant|>", "</s>")),
    _Wording(family.LLAMA2, (*_INST, "<<SYS>> {system} <</SYS>>"), ("[INST] ", "<<SYS>>")),
    _Wording(family.MISTRAL_V3, _MISTRAL, ("[INST] ", "[TOOL_CALLS]")),
    _Wording(family.MISTRAL_NEMO, _MISTRAL, ("[INST]{", "[TOOL_CALLS]")),
    _Wording(family.MISTRAL, _INST, ("[INST] ",)),
    _Wording(family.MISTRAL_SMALL, (*_MISTRAL, _SYSTEM), (_SYSTEM, "[TOOL_CALLS][")),
    _Wording(family.MISTRAL_SMALL_3_2, (*_MISTRAL, _SYSTEM, _NUMBERED_CALL), (_NUMBERED_CALL,)),
    _MINISTRAL3,
    _Wording(family.HARMONY, _HARMONY, ("<|start|>system", "<|start|>assistant")),
)


def families_worded_as(template: str) -> Iterator[Family]:
    """Those that have every word of this Go template, the best first."""
    text = outline(template)
    if not template or text in ("{user}", "{user}{assistant}"):
        yield family.PASSTHROUGH
    elif default := _DEFAULT_SYSTEM.match(text):  # It differs with each size, so it is taken over.
        if _MINISTRAL3.fits(text[default.end() :]):
            yield family.MINISTRAL3.having(default_system=default[1])
    elif "{user}" in text or "{.Content}" in text:
        yield from (wording.family for wording in _WORDINGS if wording.fits(text))


def _squeezed(text: str) -> str:
    return "".join(text.split())
