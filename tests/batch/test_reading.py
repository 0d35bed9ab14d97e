"""Inputs as people save them, and the prompts that are made of them."""

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.cli.batch.inputs import open_input
from stoker.cli.batch.order import Order, read_order
from stoker.cli.batch.records import distinct
from stoker.cli.batch.rows import read_rows
from stoker.cli.batch.table import Table
from stoker.cli.batch.template import Template
from stoker.core.errors import SettingsError
from stoker.core.text_files import open_text

TEXTS = ["Café, très bon", 'Two\nlines; "quoted"']
PLAIN = 'id,review\n1,"Café, très bon"\n2,"Two\nlines; ""quoted"""\n'
SEMICOLONS = 'id;review\n1;Café, très bon\n2;"Two\nlines; ""quoted"""\n'
CELLS = st.text(st.sampled_from('ab ,;\t|"\r\n\0é漢{}=\u2028'), max_size=8)


@pytest.fixture
def read(tmp_path):
    """Gives the task, its records and the notes."""

    def read(content, name="in.csv", output="out.jsonl", **flags):
        source, notes = tmp_path / name, []
        source.write_bytes(content if isinstance(content, bytes) else content.encode())
        order = Order(source=source, output=tmp_path / output, **{"prompt": "{review}"} | flags)
        with open_input(source, order.encoding) as text:
            task, _ = read_order(order, text, notes.append)
            return task, [line.record for line in task.lines()], " ".join(notes)

    return read


def prompts(task, records):
    bodies = [task.request(each.fields, {None: "m"})["body"] for each in records if not each.fault]
    return [body["messages"][-1]["content"] for body in bodies]


SAVED = {
    "plain": PLAIN,
    "mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "unmarked utf-16": PLAIN.encode("utf-16-le"),
    "windows-1252": PLAIN.encode("cp1252"),
    "semicolons": SEMICOLONS,
    "tabs": 'id\treview\r\n1\tCafé, très bon\r\n2\t"Two\nlines; ""quoted"""',
    "sep line": f"sep=;\r\n{SEMICOLONS}",
    "title": f"Reviews, spring 2024\n\n{SEMICOLONS}",
    "padded title": f"Reviews,\nExported,today\n,\n{PLAIN}",
    "title with an open quote": f'"Reviews\n{PLAIN}',
    "blank rows": f"\n \n{PLAIN}\n,\n  \n",
    "padded names": PLAIN.replace("id,review", "ID ,Review\xa0"),
    "spaces after commas": 'id, review\n1, "Café, très bon"\n2, "Two\nlines; ""quoted"""\n',
    "empty last columns": 'id,review,,\n1,"Café, très bon",,\n2,"Two\nlines; ""quoted""",,,\n',
    "short rows": PLAIN.replace("review", "review,note"),
    "one column": 'review\nCafé, très bon\n"Two\nlines; ""quoted"""\n',
    "json lines": "\r\n\r\n".join(json.dumps({"review": text}) for text in TEXTS).encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_prompts(read, form):
    task, records, _ = read(SAVED[form])
    assert prompts(task, records) == TEXTS
    assert len(records) == 2


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "A title, with; much\tin it\n\n"]),
)
def test_any_table_is_read_as_it_was_written(rows, delimiter, encoding, quoting, title):
    rows = [(f"record {at}", *row) for at, row in enumerate(rows)]
    text = io.StringIO(title, newline="")
    text.seek(len(title))
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [("identity", "review", "long note"), *rows]
    )
    table = Table(open_text(io.BytesIO(text.getvalue().encode(encoding))), ["review"], None)
    assert [(tuple(each.fields.values()), each.fault) for each in table] == [
        (row, None) for row in rows
    ]


@given(st.text('ab,"\n', max_size=40))
def test_no_text_is_lost_however_it_is_quoted(text):
    rows = list(read_rows(text.splitlines(keepends=True), ","))
    assert re.sub("[^ab]", "", str([row.cells for row in rows])) == re.sub("[^ab]", "", text)
    assert [row.line for row in rows] == sorted({row.line for row in rows})


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b'2,"never closed', "quotes do not pair up"),
        (b"2,too,many", "more cells than the header: 'many'"),
        (b"2,bad \xff byte", "--encoding"),
        (b"2, ", "no text in 'review'"),
        (b"id,review", "repeats the header"),
        (b'\xef\xbb\xbf"ID","Review",', "repeats the header"),
    ],
)
def test_a_bad_row_fails_alone(read, line, fault):
    content = 'id,review\n1,"é\né"\n'.encode() + line + b'\n3,plain\n4,"a, b"\n'
    task, records, _ = read(content)
    assert prompts(task, records) == ["é\né", "plain", "a, b"]
    assert [each.line for each in records] == [2, 4, 5, 6]
    assert fault in records[1].fault


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"review": ', "not JSON"),
        ('"text"', "no JSON object"),
        ('{"other": 1}', "no 'review'"),
        ('{"review": null}', "no text"),
        pytest.param("[" * 100_000, "too deeply", id="deep"),
    ],
)
def test_a_bad_json_line_fails_alone(read, line, fault):
    task, records, _ = read(f'{line}\n\n{{"review": [1, "é"]}}', "in.jsonl")
    assert prompts(task, records) == ['[1, "é"]']
    assert [each.line for each in records] == [1, 3]
    assert fault in records[0].fault


def test_json_lines_are_forgiven_what_the_server_forgives(read):
    content = '{"review": "a\tb"}\xa0\n\xa0\n\ufeff{"review": "c"}\r\n\x1a'
    task, records, _ = read(content, "in.jsonl")
    assert prompts(task, records) == ["a\tb", "c"]
    assert [each.line for each in records] == [1, 3]


def test_tabs_need_no_quotes(read):
    task, records, _ = read('id\treview\n1\t"Great" kettle\n2\t5" disk\n', "in.tsv")
    assert prompts(task, records) == ['"Great" kettle', '5" disk']


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('id,review\n1,"Great\n2,Poor\n3,It is 5"\n', "look like records: line 2."),
        ('id\treview\n1\tGood\n2\t"Great\n\n3\tIt is 5"\n', "look like records: line 3."),
        ("id,review,stars\n1,Good\nand cheap,5\n", "are empty: line 2 and 1 more."),
    ],
)
def test_rows_that_may_have_been_joined_or_split_are_named(read, content, said):
    assert said in read(content)[2]


@pytest.mark.parametrize("form", ["plain", "tabs", "empty last columns"])
def test_a_sound_table_gets_no_note(read, form):
    assert not read(SAVED[form])[2]


def test_a_comma_in_a_name_is_not_padding(read):
    assert prompts(*read('"Name, first",review\nAl,  indented\n')[:2]) == ["  indented"]


def test_what_is_renamed_or_left_out_is_said(read):
    task, _, notes = read("Title\n,review,review,error\n1,a,b,c\n")
    assert task.columns == ["column_1", "review", "review_2", "error", "reply", "error_2"]
    for said in ("line 2", "'column_1'", "'review_2'", "'error_2'"):
        assert said in notes


@given(st.lists(st.sampled_from(["a", "a_2", "a_3", "b"])), st.sets(st.sampled_from(["a", "a_2"])))
def test_names_become_distinct_and_a_free_one_is_kept(names, beside):
    chosen = distinct(names, beside)
    assert len({*chosen, *beside}) == len(names) + len(beside)
    assert all(chosen[names.index(name)] == name for name in set(names) - beside)


def test_a_flag_settles_what_is_ambiguous(read):
    titled = f"Review\n{PLAIN}"
    with pytest.raises(SettingsError, match=r"Line 1 or line 2 .* --header-line 2"):
        read(titled)
    assert prompts(*read(titled, header_line=2)[:2]) == TEXTS
    russian = "id,review\n1,Привет\n".encode("cp1251")
    assert re.search("Windows-1252: 'Ïðèâåò'.*--encoding", read(russian)[2])
    assert prompts(*read(russian, encoding="cp1251")[:2]) == ["Привет"]


REQUEST = '{"custom_id": "a", "url": "/v1/completions", "body": {}}'


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"PK\x03\x04", {"name": "in.xlsx"}, "Save the sheet as CSV"),
        ("", {}, "empty"),
        ("id,review\n", {}, "no records below its header"),
        ("id,review\n1,\n", {}, "No line .* Line 2"),
        ('[\n{"review": "a"},\n{"review": "b"}\n]', {"name": "in.json"}, "one JSON array"),
        ('{\n "review": "a"\n}', {"name": "in.json"}, "spread over lines"),
        (PLAIN, {"name": "in.jsonl"}, "No line is a JSON object"),
        (f"Title\n{SEMICOLONS}", {"prompt": "{reveiw}"}, "{reveiw}.* are 'id', 'review'"),
        (PLAIN, {"system": "{tone}"}, "--system has {tone}"),
        ("a,A \n1,2\n", {"prompt": "{ a }"}, "could be any of 'a', 'A'"),
        (PLAIN, {"prompt": None}, "give a --prompt.* 'id', 'review'"),
        (PLAIN, {"prompt": "Summarise."}, "names no column"),
        (PLAIN, {"prompt": __file__}, "write @"),
        (PLAIN, {"system": "absent.txt"}, "write @absent.txt"),
        (PLAIN, {"prompt": "{id}: {review"}, "{review lacks its closing brace"),
        (PLAIN, {"prompt": "{id) {review}"}, "{id lacks its closing brace"),
        ("id,Q1: What's good?\n1,a\n", {"prompt": "{id} {Q1: Whats good?}"}, "no such column"),
        (PLAIN, {"schema": '{"properties": {"a": {}}, "required": ["b"]}'}, "requires 'b'"),
        (PLAIN, {"prompt": "@absent.txt"}, "absent.txt cannot be read"),
        (PLAIN, {"schema": "{'a': 1}"}, "--schema is not JSON"),
        (PLAIN, {"schema": '{"colour": "red"}'}, "no keyword of JSON Schema"),
        (PLAIN, {"encoding": "klingon"}, "--encoding"),
        (PLAIN, {"encoding": "hex"}, "--encoding"),
        (PLAIN, {"header_line": 90}, "line 90 is empty"),
        ('{"review": "a"}', {"header_line": 1}, "--header-line is for tables"),
        (REQUEST, {}, "--prompt is for records"),
        (REQUEST, {"prompt": None, "temperature": 0}, "--temperature is for records"),
        (REQUEST, {"prompt": None, "output": "out.csv"}, "Use .jsonl"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(read, content, flags, message):
    with pytest.raises(SettingsError, match=message):
        read(content, **flags)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{a} {{ a }} {A} {Price, net}", "x x x 5"),
        ('{"a": {"b": [{}]}} {a: string} {yes|no} {...}', None),
        ('{"text": "{a}", "n": {"m": {a}}}', '{"text": "x", "n": {"m": x}}'),
        ('{a: 1,\n"b": {\n} \\{a', None),
        (r"\{a} \{{other}}", "{a} {{other}}"),
    ],
)
def test_templates(template, expected):
    fields = {"a": "x", "Price, net": 5}
    assert Template("--prompt", template, [*fields]).render(fields) == (expected or template)


@given(*[st.lists(st.sampled_from(["{a}", "{b}", "{{", "}", "\\1", "%s"])).map("".join)] * 2)
def test_a_record_is_never_a_template(a, b):
    assert Template("--prompt", "{a}|{b}", ["a", "b"]).render({"a": a, "b": b}) == f"{a}|{b}"


SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "id": {"type": "integer"}}}
ENVELOPE = {"name": "thing", "schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": ENVELOPE}


@pytest.mark.parametrize(
    "schema",
    [SCHEMA, ENVELOPE, FORMAT, {"response_format": FORMAT}, {"properties": SCHEMA["properties"]}],
)
def test_a_schema_may_be_wrapped_or_lack_its_type(read, schema):
    task, records, _ = read(PLAIN, schema=json.dumps(schema))
    assert task.columns == ["id", "review", "name", "id_2", "error"]
    body = task.request(records[0].fields, {None: "m"})["body"]
    assert body["response_format"]["json_schema"]["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("schema", "text", "reason", "added"),
    [
        (None, "Hi", "stop", {"reply": "Hi", "error": None}),
        (None, "Hi", "length", {"reply": "Hi", "error": "Line 2: .*--max-tokens"}),
        (SCHEMA, '{"id": 7}', "stop", {"name": None, "id_2": 7, "error": None}),
        (SCHEMA, '{"id', "length", {"name": None, "id_2": None, "error": 'It began: {"id'}),
        ({"type": "array"}, "[1]", "stop", {"reply": [1], "error": None}),
        (
            SCHEMA | {"additionalProperties": True},
            '{"x": 1}',
            "stop",
            {"name": None, "id_2": None, "reply": {"x": 1}, "error": None},
        ),
    ],
)
def test_a_reply_goes_beside_its_record(read, schema, text, reason, added):
    task, (record, _), _ = read(PLAIN, schema=schema and json.dumps(schema))
    choice = {"message": {"content": text}, "finish_reason": reason}
    result = {"error": None, "response": {"body": {"choices": [choice]}}}
    row, failure = task.outcome(record.line, record.fields, result)
    assert row | {"error": None} == record.fields | added | {"error": None}
    assert re.search(added["error"], row["error"]) if failure else row["error"] is added["error"]
