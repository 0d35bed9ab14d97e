"""All that a Go template can print, in the order of its source and without its logic.

`{{ if .System }}<|system|>{{ .System }}{{ end }}` has the outline `<|system|>{system}`. What is not
understood stays in it, in braces, and so matches no family.
"""

import re
from collections.abc import Iterator

_HOLDER = re.compile(r"(?<![\w.])\$\w*(?=\.)")
"""`$.System` and `$message.Role` are `.System` and `.Role`."""
_ROLE_TEST = re.compile(r'(?:or )?\(?eq \.Role "(\w+)"')
_ASSIGNMENT = re.compile(r"\$\w+ ?:?=")
_NAMES = {
    ".System": "{system}",
    "$system": "{system}",
    ".Prompt": "{user}",
    ".Response": "{assistant}",
}
_USUAL_STRINGS = re.compile(r'"(?:system|user|assistant|tool|python|browser\.\w+|%s\\n\\n%s|)"')
_TELLING = re.compile(r'["`]|\.Think\b|if not \$hasSystemPrompt|if .*\b(?:true|false)\b')
"""Logic that counts: words of its own, a switch of reasoning, a default, or a pinned condition."""
_NEVER_TAKEN = re.compile(r"\.Suffix$|(?:or )?\$has(?:Browser|Python)")
"""Code is filled in by the model's own tokens, and gpt-oss is offered no built-in tools."""


def outline(template: str) -> str:
    pieces: list[str] = []
    conditions: list[str] = []
    for text, action in _lexed(template):
        if _is_taken(conditions):
            pieces.append(text)
        keyword, _, condition = action.partition(" ")
        if keyword in ("else", "end"):
            if not conditions:
                return template
            conditions.pop()
        if keyword in ("if", "else", "range"):
            conditions.append(condition.removeprefix("if "))
        if _is_taken(conditions):
            pieces.append(_shown(action, conditions))
    return template if conditions else "".join(pieces)


def _is_taken(conditions: list[str]) -> bool:
    return not any(map(_NEVER_TAKEN.match, conditions))


def _shown(action: str, conditions: list[str]) -> str:
    keyword = action.partition(" ")[0]
    if keyword in ("", "if", "else", "range", "end", "continue") or _ASSIGNMENT.match(action):
        return f"{{{action}}}" if _TELLING.search(_USUAL_STRINGS.sub("", action)) else ""
    if action == ".Content":
        roles = filter(None, map(_ROLE_TEST.match, reversed(conditions)))
        return next((f"{{{role[1]}}}" for role in roles), "{.Content}")
    if re.fullmatch(r'"[^"\\]*"', action):
        return action[1:-1]
    return _NAMES.get(action, f"{{{action}}}")


def _lexed(template: str) -> Iterator[tuple[str, str]]:
    """Each run of text, trimmed as Go trims it, with the action after it. A comment is empty."""
    *parts, rest = re.split(r"\{\{(.*?)\}\}", template, flags=re.DOTALL)
    trims = False
    for text, action in zip([*parts[::2], rest], [*parts[1::2], ""], strict=True):
        text = text.lstrip() if trims else text
        words = action.split()
        trims = words[-1:] == ["-"]
        if words[:1] == ["-"]:
            text = text.rstrip()
        action = " ".join(words).removeprefix("- ").removesuffix(" -")
        yield text, "" if action.startswith("/*") else _HOLDER.sub("", action)
