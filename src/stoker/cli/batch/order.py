"""From the command's flags to a task and a writer. Whatever is wrong is refused before any work."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stoker.cli.batch.extraction import Extraction, Instructions
from stoker.cli.batch.inputs import read_records, text_of
from stoker.cli.batch.json_lines import JsonLines
from stoker.cli.batch.records import listed
from stoker.cli.batch.requests import Requests, are_requests
from stoker.cli.batch.schema import read_schema
from stoker.cli.batch.table import Table
from stoker.cli.batch.task import Task
from stoker.cli.batch.template import possible_columns
from stoker.cli.batch.writers import JSON_SUFFIXES, TABLE_SUFFIXES, Writer, choose_writer
from stoker.core.errors import SettingsError

_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f]\S{0,20}")


@dataclass(frozen=True, kw_only=True)
class Order:
    source: Path
    output: Path
    prompt: str | None = None
    system: str | None = None
    schema: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    model: str | None = None
    url: str | None = None
    api_key: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    overwrite: bool = False

    def check_output(self) -> None:
        output = self.output
        if output.suffix.lower() not in (*TABLE_SUFFIXES, *JSON_SUFFIXES):
            raise SettingsError(f"--output: end {output} with .csv, .tsv or .jsonl.")
        if not output.parent.is_dir():
            raise SettingsError(f"--output: there is no folder {output.parent}. Make it first.")
        if not output.exists():
            return
        if self.source.exists() and output.samefile(self.source):
            raise SettingsError(f"--output: {output} is the input. Give another name.")
        if not output.is_file():
            raise SettingsError(f"--output: {output} is not a file. Give another name.")
        if not self.overwrite:
            raise SettingsError(f"{output} exists. Give another --output, or add --overwrite.")


def read_order(
    order: Order, text: io.TextIOWrapper, note: Callable[[str], None]
) -> tuple[Task, Writer]:
    instructions = _instructions(order)
    wanted = possible_columns(f"{instructions.system or ''}\n{instructions.prompt}")
    records = read_records(order.source, text, wanted, order.header_line)
    table = records if isinstance(records, Table) else None
    remarks = [*_encoding_remarks(order, text), *(table.remarks() if table else ())]
    for remark in remarks:
        note(remark)
    task: Task
    if not table and are_requests(records):
        task = _requests(order, records)
    else:
        task = _extraction(order, records, instructions, note)
    if all(line.record.fault for line in task.lines()):
        line, _, fault = next(task.lines()).record
        raise SettingsError(f"No line of {order.source} can be used. Line {line}: {fault}")
    return task, choose_writer(order.output, order.source, table, text.encoding)


def _instructions(order: Order) -> Instructions:
    return Instructions(
        text_of("--prompt", order.prompt or ""),
        None if order.system is None else text_of("--system", order.system),
        None if order.schema is None else read_schema(order.schema),
        order.max_tokens,
        order.temperature,
    )


def _requests(order: Order, records: Table | JsonLines) -> Requests:
    for name in ("prompt", "system", "schema", "max_tokens", "temperature"):
        if getattr(order, name) is not None:
            raise SettingsError(
                f"--{name.replace('_', '-')} is for records, and {order.source} has whole "
                "requests in OpenAI's format. Leave it out, and put what it says in their bodies."
            )
    if order.output.suffix.lower() not in JSON_SUFFIXES:
        raise SettingsError("--output: the results of OpenAI's format are JSONL. Use .jsonl.")
    return Requests(records, order.model)


def _extraction(
    order: Order,
    records: Table | JsonLines,
    instructions: Instructions,
    note: Callable[[str], None],
) -> Extraction:
    if not instructions.prompt.strip():
        raise SettingsError(
            f"{order.source} has records, so give a --prompt with a column's name in braces, as in "
            f'"Summarise: {{text}}". The columns are {listed(records.columns)}.'
        )
    extraction = Extraction(records, instructions, order.model)
    for remark in extraction.remarks():
        note(remark)
    return extraction


def _encoding_remarks(order: Order, text: io.TextIOWrapper) -> list[str]:
    """Any legacy encoding passes for Windows-1252, and only a reader can tell."""
    if order.encoding or text.encoding != "cp1252":
        return []
    text.seek(0)
    words = (found[0] for line in text for found in _BEYOND_ASCII.finditer(line))
    return [
        f"{order.source} is not UTF-8, and is read as Windows-1252: {listed([*islice(words, 3)])}. "
        "If that looks wrong, stop and give --encoding."
    ]
