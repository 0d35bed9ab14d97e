"""The task for records: a prompt is made of each, and the reply goes beside its columns."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stoker.cli.batch.records import Record, Records, distinct, listed
from stoker.cli.batch.schema import is_closed, properties_of
from stoker.cli.batch.task import Line, ModelIds, Outcome, digest
from stoker.cli.batch.template import Template, as_text
from stoker.core.errors import SettingsError
from stoker.core.requests import Json, JsonFormat

_ENDPOINT = "/v1/chat/completions"


@dataclass(frozen=True)
class Instructions:
    prompt: str
    system: str | None = None
    format: JsonFormat | None = None
    max_tokens: int | None = None
    temperature: float | None = None


class Extraction:
    def __init__(self, records: Records, instructions: Instructions, model: str | None) -> None:
        self._records = records
        self._model = model
        self._templates = _templates(instructions, records.columns)
        self._used = [column for each in self._templates.values() for column in each.columns]
        self._options = _options(instructions)
        schema = instructions.format.schema if instructions.format else None
        self._is_json = schema is not None
        self._properties = properties_of(schema or {})
        self._keeps_reply = not is_closed(schema or {})
        self._wanted = [*self._properties, *(["reply"] if self._keeps_reply else []), "error"]
        self._added = distinct(self._wanted, beside=records.columns)
        self.columns = [*records.columns, *self._added]
        self.models = [model] if model else []
        self.recipe: Json = {
            "the input": digest(records),
            "--prompt": instructions.prompt,
            "--system": instructions.system,
            "--schema": json.dumps(self._options.get("response_format")),  # Order matters.
            "--max-tokens": instructions.max_tokens,
            "--temperature": instructions.temperature,
        }

    def remarks(self) -> Iterator[str]:
        for wanted, given in zip(self._wanted, self._added, strict=True):
            if wanted != given:
                yield f"There is a column {wanted!r} already, so the new one is called {given!r}."

    def lines(self) -> Iterator[Line]:
        for record in self._records:
            yield Line(record._replace(fault=record.fault or self._fault(record)), _ENDPOINT)

    def request(self, fields: Json, ids: ModelIds) -> Json:
        messages = [
            {"role": role, "content": template.render(fields)}
            for role, template in self._templates.items()
        ]
        body = {"model": ids[self._model], "messages": messages, **self._options}
        return {"method": "POST", "url": _ENDPOINT, "body": body}

    def trial(self, ids: ModelIds) -> Json:
        return self.request(dict.fromkeys(self._used, "x"), ids)

    def outcome(self, line: int, fields: Json, result: Json) -> Outcome:
        reply, failure = self._reply(result)
        found = reply if isinstance(reply, dict) else {}
        values = [
            *map(found.get, self._properties),
            *([reply] if self._keeps_reply else []),
            failure and f"Line {line}: {failure}",
        ]
        return Outcome(fields | dict(zip(self._added, values, strict=True)), failure)

    def _fault(self, record: Record) -> str | None:
        if missing := [column for column in self._used if column not in record.fields]:
            return f"It has no {missing[0]!r}."
        # Asked about nothing, a model makes something up.
        if not any(as_text(record.fields[column]).strip() for column in self._used):
            return f"It has no text in {listed(list(dict.fromkeys(self._used)))}."
        return None

    def _reply(self, result: Json) -> tuple[Any, str | None]:
        if error := result.get("error"):
            return None, error["message"]
        choice = result["response"]["body"]["choices"][0]
        text = choice["message"]["content"] or ""
        if choice["finish_reason"] == "length":
            failure = "The reply was cut off by the token limit. Raise --max-tokens."
            return (None, f"{failure} It began: {text}") if self._is_json else (text, failure)
        try:
            return json.loads(text) if self._is_json else text, None
        except (ValueError, RecursionError):
            return None, f"The reply is not JSON: {text}"


def _templates(instructions: Instructions, columns: list[str]) -> dict[str, Template]:
    """By the role of the message that each makes."""
    system = instructions.system
    templates = {} if system is None else {"system": Template("--system", system, columns)}
    templates["user"] = Template("--prompt", instructions.prompt, columns)
    if not any(each.columns for each in templates.values()):
        raise SettingsError(
            "--prompt names no column, so every record would get the same prompt. Put one in "
            f"braces, as in {{{columns[-1]}}}. The columns are {listed(columns)}."
        )
    return templates


def _options(instructions: Instructions) -> Json:
    options: Json = {"max_tokens": instructions.max_tokens, "temperature": instructions.temperature}
    if wanted := instructions.format:
        envelope = {"name": "reply", "schema": wanted.schema, "strict": wanted.strict}
        options["response_format"] = {"type": "json_schema", "json_schema": envelope}
    return {name: value for name, value in options.items() if value is not None}
