"""Outputs, as a spreadsheet or a program reads them."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.cli.batch.table import Table
from stoker.cli.batch.writers import JsonLinesWriter, TableWriter, choose_writer
from stoker.core.text_files import open_text

TEXTS = st.text(st.sampled_from("=+-@1.e,;|\t\r\n \"'aé\u2028"), max_size=8)


def written(writer, columns, rows):
    file = io.BytesIO()
    writer.write(file, columns, rows)
    return file.getvalue()


def cells(writer, rows):
    text = written(writer, ["own", "reply"], rows).decode(writer.encoding)
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=writer.delimiter))[1:]


def is_number(text):
    return set(text.strip()) <= set("+-1.,e") and "1" in text


@given(
    st.lists(st.tuples(TEXTS, TEXTS)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_own_cells_come_back_and_no_reply_is_a_formula(pairs, delimiter, encoding, newline):
    writer = TableWriter(delimiter, encoding, newline, verbatim=frozenset({"own"}))
    rows = cells(writer, [{"own": own, "reply": reply} for own, reply in pairs])
    for (own, reply), row in zip(pairs, rows, strict=True):
        assert row in ([own, reply], [own, f"'{reply}"])
        assert not row[1].lstrip().startswith(tuple("=+-@")) or is_number(row[1])


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "-1+1", "+A1", "@SUM(1)", " \t=1", "- a list")),
        *((text, text) for text in ("-5", "+1.5e3", "-0,5", "-5%", "a=b")),
        (-5, "-5"),
        (-0.5, "-0.5"),
        (True, "true"),
        (None, ""),
        (["é"], '["é"]'),
        ("\ud800", "\ufffd"),
    ],
)
def test_cells(value, cell):
    assert cells(TableWriter(), [{"reply": value}]) == [["", cell]]


@pytest.mark.parametrize(
    ("names", "content", "expected"),
    [
        ("a.csv b.csv", b"a,b\n1,2\n", "a,b,é\n1,2,4.5\n".encode()),
        ("a.csv b.CSV", b"a,b\r\n1,2\r\n", "a,b,é\r\n1,2,4.5\r\n".encode("utf-8-sig")),
        ("a.csv b.csv", b"a;b\n\xe9;2\n", 'a;b;é\né;2;"4,5"\n'.encode("utf-8-sig")),
        ("a.csv b.csv", b"sep=|\na|b\n1|2\n", "sep=|\na|b|é\n1|2|4.5\n".encode("utf-16")),
        ("a.csv b.csv", "a\tb\n1\t2".encode("utf-16"), "a\tb\té\n1\t2\t4.5\n".encode("utf-16")),
        ("a.tsv b.csv", b"a\tb\n1\t2\n", "a,b,é\n1,2,4.5\n".encode()),
        ("a.csv b.tsv", b"a;b\n1;2\n", "a\tb\té\n1\t2\t4.5\n".encode()),
        ("a.csv b.csv", b"a\n1, 2\n", 'a,é\n"1, 2",4.5\n'.encode()),
    ],
)
def test_a_table_is_written_for_the_program_that_saved_the_input(names, content, expected):
    source, output = map(Path, names.split())
    text = open_text(io.BytesIO(content))
    table = Table(text, ["a"], None)
    writer = choose_writer(output, source, table, text.encoding)
    rows = [record.fields | {"é": 4.5} for record in table]
    assert written(writer, [*table.columns, "é"], rows) == expected


@given(st.lists(st.dictionaries(TEXTS, TEXTS | st.just("\ud800") | st.integers() | st.none())))
def test_json_lines_come_back(rows):
    lines = written(JsonLinesWriter(), [], rows).splitlines()
    assert [json.loads(line.decode()) for line in lines] == rows
