"""Our own Go templates, with the words that Ollama's library has for each family."""


def legacy(system, user, assistant):
    """A template of one exchange. Each part has `@` where its text goes."""
    return (
        "{{ if .System }}"
        + system.replace("@", "{{ .System }}")
        + "{{ end }}"
        + user.replace("@", "{{ .Prompt }}")
        + assistant.replace("@", "{{ .Response }}")
    )


def by_role(before="", after="", **turns):
    """A template of all the messages."""
    branches = "{{ else ".join(
        f'if eq $turn.Role "{role}" }}}}' + turn.replace("@", "{{ $turn.Content }}")
        for role, turn in turns.items()
    )
    loop = "{{ range $i, $turn := .Messages -}}\n  {{ " + branches + "{{ end }}\n{{- end }}"
    return before + loop + after


def uniform(turn):
    return legacy(*(turn.replace("ROLE", role) for role in ("system", "user", "assistant")))


def calls(text):
    return "{{ range $i, $_ := .ToolCalls }}" + text + "{{ end }}"


NAME, ARGUMENTS = "{{ .Function.Name }}", "{{ .Function.Arguments }}"
CALL = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'

CHATML = uniform("<|im_start|>ROLE\n@<|im_end|>\n")
CHATML_ANY_ROLE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "{{/* The reply's turn. */}}<|im_start|>assistant\n"
)
LLAMA3 = uniform("<|start_header_id|>ROLE<|end_header_id|>\n\n@<|eot_id|>")
PHI3 = uniform("<|ROLE|>\n@<|end|>\n")
ZEPHYR = uniform("<|ROLE|>\n@</s>\n")
LLAMA2 = "[INST] " + legacy("<<SYS>>\n@\n<</SYS>>\n\n", "@ [/INST]", " @</s>")
MISTRAL = "[INST] " + legacy("@\n\n", "@ [/INST]", " @</s>")
GEMMA = by_role(
    system="<start_of_turn>user\n@<end_of_turn>\n",
    user="<start_of_turn>user\n@<end_of_turn>\n",
    assistant="<start_of_turn>model\n@<end_of_turn>\n",
    after="<start_of_turn>model\n",
)
LLAMA3_1 = by_role(
    before="<|start_header_id|>system<|end_header_id|>\n\n"
    "Cutting Knowledge Date: December 2023\n\n{{ .System }}<|eot_id|>",
    user="<|start_header_id|>user<|end_header_id|>\n\n{{ if $.Tools }}Given the following "
    "functions, please respond with a JSON for a function call with its proper arguments that best "
    'answers the given prompt.\n\nRespond in the format {"name": function name, "parameters": '
    "dictionary of argument name and its value}. Do not use variables.\n\n"
    "{{ range $.Tools }}{{ . }}\n{{ end }}@<|eot_id|>{{ else }}@<|eot_id|>{{ end }}",
    assistant="<|start_header_id|>assistant<|end_header_id|>\n\n@"
    + calls(CALL.replace('"arguments"', '"parameters"'))
    + "<|eot_id|>",
    tool="<|start_header_id|>ipython<|end_header_id|>\n\n@<|eot_id|>",
    after="<|start_header_id|>assistant<|end_header_id|>\n\n",
)


def _qwen(asks="", thought="", opens=""):
    return by_role(
        before="<|im_start|>system\n{{ .System }}{{ if .Tools }}\n\n# Tools\n\n"
        "You may call one or more functions to assist with the user query.\n\n"
        "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n"
        '{{ range .Tools }}{"type": "function", "function": {{ .Function }}}\n{{ end }}</tools>\n\n'
        "For each function call, return a json object with function name and arguments within "
        "<tool_call></tool_call> XML tags:\n<tool_call>\n"
        '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>{{ end }}'
        "<|im_end|>\n",
        user=f"<|im_start|>user\n@{asks}<|im_end|>\n",
        assistant=f"<|im_start|>assistant\n{thought}@"
        + calls(f"<tool_call>\n{CALL}\n</tool_call>")
        + "<|im_end|>\n",
        tool="<|im_start|>user\n<tool_response>\n@\n</tool_response><|im_end|>\n",
        after=f"<|im_start|>assistant\n{opens}",
    )


_THOUGHT = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
QWEN2_5 = _qwen()
QWEN3 = _qwen(
    '{{ if $.Think }}{{ " " }}/think{{ else }} /no_think{{ end }}',
    _THOUGHT,
    "{{ if and $.IsThinkSet (not $.Think) }}<think>\n\n</think>\n\n{{ end }}",
)
QWEN3_INSTRUCT = _qwen(thought=_THOUGHT)
QWEN3_THINKING = _qwen(thought=_THOUGHT, opens="<think>\n")


def _mistral(call, result='{"content": @}', space="", **others):
    tools = "{{ if $.Tools }}[AVAILABLE_TOOLS]{{ $.Tools }}[/AVAILABLE_TOOLS]{{ end }}"
    return by_role(
        user=f"{tools}[INST]{space}@[/INST]",
        assistant=f"@{call}</s>",
        tool=f"[TOOL_RESULTS]{result}[/TOOL_RESULTS]",
        **others,
    )


_LISTED = "{{ if .ToolCalls }}[TOOL_CALLS][" + calls(CALL) + "]{{ end }}"
_SYSTEM = "[SYSTEM_PROMPT]@[/SYSTEM_PROMPT]"
MISTRAL_V3 = _mistral(_LISTED, space=" ")
MISTRAL_NEMO = _mistral(_LISTED)
MISTRAL_SMALL = _mistral(_LISTED, system=_SYSTEM)
MISTRAL_SMALL_3_2 = _mistral(
    calls(f"[TOOL_CALLS]{NAME}[CALL_ID]{{{{ $i }}}}[ARGS]{ARGUMENTS}"), system=_SYSTEM
)
MINISTRAL3 = _mistral(calls(f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}"), "@", system=_SYSTEM)


def ministral3_with(default_system):
    default = _SYSTEM.replace("@", default_system)
    return (
        '{{ $hasSystemPrompt := ne .System "" }}'
        + f"{{{{ if not $hasSystemPrompt }}}}{default}{{{{ end }}}}{MINISTRAL3}"
    )


HARMONY = by_role(
    before="<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
    "Knowledge cutoff: 2024-06\nCurrent date: {{ currentDate }}\n\n"
    '{{ if and .IsThinkSet .Think (ne .ThinkLevel "") }}Reasoning: {{ .ThinkLevel }}'
    "{{ else if or (not .IsThinkSet) (and .IsThinkSet .Think) }}Reasoning: medium{{ end }}\n\n"
    "{{ $hasPython := false }}{{ if $hasPython }}## python{{ end }}"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
    "{{ if .Tools }}\nCalls to these tools must go to the commentary channel: 'functions'.{{ end }}"
    "<|end|>",
    user="<|start|>{{ .Role }}<|message|>@<|end|>",
    assistant="<|start|>assistant<|channel|>final<|message|>@<|end|>",
    after="<|start|>assistant",
)
