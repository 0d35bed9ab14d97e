"""Our own small chat template for each tool-call format, so that a fresh clone tests them all.

Each spells its family's calls out afresh, and takes nothing from the code under test.
"""

BAR = "\uff5c"
DSML = f"{BAR}DSML{BAR}"
NAME = "{{ call.function.name }}"
JSON = "{{ call.function.arguments | tojson }}"
OBJECT = f'{{"name": "{NAME}", "arguments": {JSON}'
VALUE = "{{ value if value is string else value | tojson }}"
LISTING = "{% if tools %}[tools]{{ tools | tojson }}</s>{% endif %}"

_TURNS = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}[assistant]"
    "{% if message.tool_calls %}{{ message.content or '' }}CALLS{% else %}ANSWER{% endif %}"
    "{% elif message.role == 'tool' %}[result {{ message.tool_call_id }}]{{ message.content }}"
    "{% else %}[{{ message.role }}]{{ message.content }}{% endif %}</s>"
    "{% endfor %}{% if add_generation_prompt %}[assistant]OPENS{% endif %}"
)
_GEMMA_VALUE = (
    '{% macro spell(value) %}{% if value is string %}<|"|>{{ value }}<|"|>'
    "{% elif value is mapping %}{{ '{' }}{% for key, item in value | dictsort %}"
    "{{ key }}:{{ spell(item) }}{{ '' if loop.last else ',' }}{% endfor %}}"
    "{% elif value is iterable %}[{% for item in value %}"
    "{{ spell(item) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ value | tojson }}{% endif %}{% endmacro %}"
)


def template(calls, *, answer="{}", opens="", before=LISTING):
    answered = answer.replace("{}", "{{ message.content }}")
    source = before + _TURNS.replace("CALLS", calls).replace("ANSWER", answered)
    return source.replace("OPENS", opens).replace("\n", "{{ '\\n' }}")


def each_call(text, between=""):
    return _each("call in message.tool_calls", text, between)


def each_argument(text, between=""):
    return _each("key, value in call.function.arguments.items()", text, between)


def _each(loop, text, between):
    return f"{{% for {loop} %}}{text}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"


def _knowing(markers):
    """For a template that mentions its markers of reasoning, but opens none."""
    return f"{{# {markers} #}}{LISTING}"


def _deep(name):
    return f"<{BAR}tool\u2581{name.replace(' ', chr(0x2581))}{BAR}>"


def _deepseek(call, between):
    calls = each_call(_deep("call begin") + call + _deep("call end"), between)
    return _deep("calls begin") + calls + _deep("calls end")


def _dsml(block):
    kind = "{{ 'true' if value is string else 'false' }}"
    argument = f'<{DSML}parameter name="{{{{ key }}}}" string="{kind}">{VALUE}</{DSML}parameter>'
    arguments = each_argument(argument, "\n")
    call = f'<{DSML}invoke name="{NAME}">\n{arguments}\n</{DSML}invoke>\n'
    return template(f"<{DSML}{block}>\n{each_call(call)}</{DSML}{block}>", opens="<think>")


def _glm(after_name, after_key, after_value, before_end=""):
    argument = f"<arg_key>{{{{ key }}}}</arg_key>{after_key}<arg_value>{VALUE}</arg_value>"
    arguments = each_argument(argument + after_value)
    return template(each_call(f"<tool_call>{NAME}{after_name}{arguments}{before_end}</tool_call>"))


def _cohere(answer):
    head = f'    {{"tool_call_id": "{{{{ call.id }}}}", "tool_name": "{NAME}"'
    calls = each_call(f'{head}, "parameters": {JSON}}}', ",\n")
    return template(
        f"<|START_ACTION|>[\n{calls}\n]<|END_ACTION|>",
        answer=f"<|START_{answer}|>{{}}<|END_{answer}|>",
        before=_knowing("<|START_THINKING|> <|END_THINKING|>"),
    )


def _invokes(prefix):
    argument = f'<{prefix}parameter name="{{{{ key }}}}">{VALUE}</{prefix}parameter>\n'
    return f'<{prefix}invoke name="{NAME}">\n{each_argument(argument)}</{prefix}invoke>\n'


def _function(tag, argument):
    return f"<{tag}>\n<function={NAME}>\n{each_argument(argument)}</function>\n</{tag}>"


def _hunyuan():
    argument = f"<arg_key@>{{{{ key }}}}</arg_key@>\n<arg_value@>{VALUE}</arg_value@>\n"
    call = f"<tool_call@>{NAME}<tool_sep@>\n{each_argument(argument)}</tool_call@>\n"
    source = template(f"<tool_calls@>\n{each_call(call)}</tool_calls@>", opens="<think@>")
    return source.replace("@", ":opensource")


def _kimi_k3():
    kind = (
        "{{ 'string' if value is string else 'boolean' if value is boolean else 'null' if value is "
        "none else 'number' if value is number else 'object' if value is mapping else 'array' }}"
    )
    argument = f'<|open|>argument key="{{{{ key }}}}" type="{kind}"<|sep|>{VALUE}'
    arguments = each_argument(f"{argument}<|close|>argument<|sep|>")
    call = f'<|open|>call tool="{NAME}" index="{{{{ loop.index }}}}"<|sep|>{arguments}'
    calls = f"<|open|>tools<|sep|>{each_call(call + '<|close|>call<|sep|>')}<|close|>tools<|sep|>"
    return template(
        f"<|close|>response<|sep|>{calls}<|close|>message<|sep|>",
        answer="{}<|close|>response<|sep|><|close|>message<|sep|>",
        opens="<|open|>think<|sep|>",
    )


_HERMES = each_call(f"<tool_call>\n{OBJECT}}}\n</tool_call>", "\n")
_WITH_IDS = each_call(OBJECT + ', "id": "{{ call.id }}"}', ", ")
_CDATA = "{{ '<![CDATA[' ~ value ~ ']]>' if value is string and '<' in value else value }}"
_ONLY_ONE = "{% if message.tool_calls[1] %}{{ raise_exception('One call') }}{% endif %}"
DEEPSEEK_CALLS = _deepseek(f"function{_deep('sep')}{NAME}\n```json\n{JSON}\n```", "\n")

TEMPLATES = {
    "Hermes": template(_HERMES, before=_knowing("<think> </think>")),
    "QwenXml": template(
        each_call(_function("tool_call", f"<parameter={{{{ key }}}}>\n{VALUE}\n</parameter>\n")),
        opens="<think>\n{# </think> #}",
    ),
    "SeedOss": template(
        each_call(_function("seed:tool_call", "<parameter={{ key }}>{{ value }}</parameter>\n")),
        before=_knowing("<seed:think> </seed:think>"),
    ),
    "MiniMaxM2": template(f"<minimax:tool_call>\n{each_call(_invokes(''))}</minimax:tool_call>"),
    "MiniCpm": template(
        each_call(
            f'<function name="{NAME}">'
            + each_argument(f'<param name="{{{{ key }}}}">{_CDATA}</param>')
            + "</function>",
            "\n",
        )
    ),
    "Glm45": _glm("\n", "\n", "\n"),
    "Glm47": _glm("", "", ""),
    "Ling": _glm("\n", "\n", "", "\n"),
    "Hunyuan": _hunyuan(),
    "DeepSeek": template(DEEPSEEK_CALLS, before=""),
    "DeepSeekV31": template(_deepseek(NAME + _deep("sep") + JSON, ""), before=""),
    "DeepSeekV32": _dsml("function_calls"),
    "DeepSeekV4": _dsml("tool_calls"),
    "MistralList": template(f"[TOOL_CALLS][{_WITH_IDS}]"),
    "MistralNamed": template(
        each_call(f"[TOOL_CALLS]{NAME}[ARGS]{JSON}"), before=_knowing("[THINK] [/THINK]")
    ),
    "MistralNumbered": template(
        each_call(f"[TOOL_CALLS]{NAME}[CALL_ID]{{{{ call.id }}}}[ARGS]{JSON}")
    ),
    "Granite3": template("", before=_knowing("<|tool_call|> <think> </think>")),
    "NemotronNano": template(f"<TOOLCALL>[{each_call(OBJECT + '}', ', ')}]</TOOLCALL>"),
    "Apriel": template(
        f"<tool_calls>[{_WITH_IDS}]</tool_calls>", opens="Here are my reasoning steps:\n"
    ),
    "MiniMaxM1": template("<tool_calls>\n" + each_call(OBJECT + "}\n") + "</tool_calls>"),
    "Apertus": template(
        "<|tools_prefix|>[" + each_call(f'{{"{NAME}": {JSON}}}', ", ") + "]<|tools_suffix|>",
        before=_knowing("<|inner_prefix|> <|inner_suffix|>"),
    ),
    "CommandR": _cohere("RESPONSE"),
    "Cohere2": _cohere("TEXT"),
    "KimiK2": template(
        "<|tool_calls_section_begin|>"
        + each_call(
            f"<|tool_call_begin|>functions.{NAME}:{{{{ loop.index0 }}}}"
            f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|>"
        )
        + "<|tool_calls_section_end|>"
    ),
    "KimiK3": _kimi_k3(),
    "Solar": template(
        "<|tool_calls|>"
        + each_call(
            f"<|tool_call:begin|>{{{{ call.id }}}}<|tool_call:name|>{NAME}"
            f"<|tool_call:args|>{JSON}<|tool_call:end|>"
        ),
        answer="<|content|>{}<|end|>",
        before=_knowing("<|think|> <|begin|>"),
    ),
    "GigaChat": template(_ONLY_ONE + each_call(f"<|function_call|>{OBJECT}}}")),
    "Functionary31": template(each_call(f"<function={NAME}>{JSON}</function>")),
    "Functionary32": template(
        each_call(f"{NAME}\n{{{{ '' + call.function.arguments }}}}", ">>>"), answer="all\n{}"
    ).replace("[assistant]", "[assistant]>>>"),
    "Muse": template(
        each_call(
            f" to={NAME}<|message|><atem:function_calls>\n"
            f"{_invokes('atem:')}</atem:function_calls>",
            "<|eom|><|start|>assistant",
        ),
        answer=" to=user<|message|>{}",
        before=_knowing(" to=self<|message|>"),
    ),
    "Gemma": template(
        each_call(f"<|tool_call>call:{NAME}{{{{ spell(call.function.arguments) }}}}<tool_call|>"),
        before=_GEMMA_VALUE + _knowing("<|channel>thought <channel|> <|tool_response>"),
    ),
    "Harmony": template(
        _ONLY_ONE + each_call(f" to=functions.{NAME}<|channel|>commentary json<|message|>{JSON}"),
        answer="<|channel|>final<|message|>{}",
        before=_knowing("<|channel|>analysis<|message|> <|end|> <|start|>"),
    ),
    "Pythonic": template(
        "<|tool_call_start|>["
        + each_call(NAME + "(" + each_argument("{{ key }}={{ value | tojson }}", ", ") + ")", ", ")
        + "]<|tool_call_end|>"
    ),
    "Llama": template(_ONLY_ONE + each_call(f'{{"name": "{NAME}", "parameters": {JSON}}}')),
}
"""By the name of the call format that each must be found to have."""
