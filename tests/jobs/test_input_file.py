"""A batch's input, as people save it, and the order in which its lines are run."""

import io
import json
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError
from stoker.server.jobs import input_file
from stoker.server.jobs.input_file import BadLine, SoundLine, read_lines
from stoker.server.jobs.ordering import rank
from tests.jobs.rig import CHAT, line

GOOD = json.dumps(line("good"))


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return list(read_lines(io.BytesIO(content), CHAT, 1000))


@given(
    st.lists(st.text('aé€“ \t\n"\\,', max_size=9), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \r\n\t\r\n"]),
    st.booleans(),
)
def test_a_file_reads_the_same_however_it_was_saved(texts, encoding, newline, ends_with_one):
    lines = [line(f"é{at}", prompt=text) for at, text in enumerate(texts)]
    content = newline.join(json.dumps(each, ensure_ascii=False) for each in lines)
    found = read((content + newline * ends_with_one).encode(encoding))
    assert [json.loads(each.request) for each in found] == lines


def test_only_a_newline_ends_a_line_and_joined_files_keep_working():
    first = line("a", prompt="\u2028\x85\x0c")
    found = read(f"{json.dumps(first, ensure_ascii=False)}\n\ufeff{GOOD}\n\x1a")
    assert [json.loads(each.request) for each in found] == [first, line("good")]


def test_a_raw_tab_and_a_no_break_space_are_forgiven():
    tabbed = line("a", prompt="\t")
    [found] = read(json.dumps(tabbed).replace("\\t", "\t") + "\xa0\n\xa0\n")
    assert json.loads(found.request) == tabbed


@pytest.mark.parametrize(
    ("text", "code", "custom_id", "words"),
    [
        (b"My requests", "invalid_json_line", None, "column 1"),
        (b"{'custom_id': 'a'}", "invalid_json_line", None, "straight double quotes"),
        (b'{"custom_id": 7, "body": {', "invalid_json_line", 7, "not valid JSON"),
        (b"[1]", "invalid_json_line", None, "JSON object"),
        (b'{"custom_id": "a", "body": "\xff"}', "invalid_encoding", "a", "UTF-8"),
        (b'{"custom_id": "a", "b": "%b"}' % (b"x" * 3000), "request_too_large", "a", "--max-body"),
        (b'{"body": {}}', "missing_custom_id", None, "custom_id"),
        (b'{"custom_id": "\xc3\xa9\xc3\xa9", "body": {}}', "duplicate_custom_id", None, "Line 1"),
        (b'{"custom_id": "a", "messages": []}', "missing_body", "a", "body"),
        (b'{"custom_id": "a", "method": "GET"}', "invalid_method", "a", "POST"),
        (b'{"custom_id": "a", "url": "/v1/embeddings"}', "mismatched_url", "a", CHAT),
        (b'{"custom_id": "a", "body": {"model": []}}', "invalid_request", "a", "model"),
    ],
)
def test_a_line_that_cannot_be_read_fails_alone(text, code, custom_id, words):
    before = json.dumps(line("éé"), ensure_ascii=False).encode()
    first, bad, last = read(b"\r\n".join([before, b"", text, GOOD.encode()]))
    assert (first.custom_id, type(bad), last.number, type(last)) == ("éé", BadLine, 4, SoundLine)
    assert (bad.number, bad.error.code, bad.custom_id) == (3, code, custom_id)
    assert words in str(bad.error)


@pytest.mark.parametrize("url", ["chat/completions", "/v1/chat/completions/", f"http://a:1{CHAT}"])
def test_a_url_may_be_written_in_any_way_that_the_server_answers_to(url):
    [found] = read(json.dumps(line("a") | {"url": url, "method": "post"}))
    assert isinstance(found, SoundLine)


def test_too_many_lines_are_refused_as_a_whole(monkeypatch):
    monkeypatch.setattr(input_file, "MOST_LINES", 2)
    assert len(read(f"{GOOD}\n\n{GOOD}")) == 2
    with pytest.raises(InvalidRequestError, match="more than 2 lines"):
        read(f"{GOOD}\n" * 3)


@given(st.permutations([(s, d, q) for s in "ab" for d in "cde" for q in "fgh"]))
def test_lines_that_share_a_prefix_come_together_at_every_depth(cases):
    def body(system, document, question):
        texts = system * 2000, document * 600 + question * 40
        return {"seed": ord(question), "messages": [{"content": text} for text in texts]}

    ordered = sorted(cases, key=lambda case: rank(body(*case)))
    assert len([*groupby(case[:1] for case in ordered)]) == 2
    assert len([*groupby(case[:2] for case in ordered)]) == 6
