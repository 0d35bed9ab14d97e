"""Files, batches and background responses, through OpenAI's SDK on a real server."""

import asyncio
import json

import openai
import pytest
from safetensors.numpy import load_file, save_file

from stoker.server.jobs.transfers import FileNotStoredError
from stoker.server.record import RECORD_KEY, Record
from stoker.server.replies import ClosingStream
from tests.jobs.rig import CHAT, COMPLETE, ended, ids, line, once, results, submit
from tests.operating.rig import ALICE, BOB, bearer, metric, refusal
from tests.support.encoders import write_tiny_encoder
from tests.support.reference import validate_openai, validate_response
from tests.support.server import Server, wait_until

ENDLESS = {"prompt": "Once", "max_tokens": -1, "ignore_eos": True, "n": 48}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_folder):
    folder = tmp_path_factory.mktemp("jobs")
    flags = "--threads 1 --max-file-size 3MB --storage-per-key 7MB --max-body-size 1MB"
    models = tiny_folder, write_tiny_encoder(folder / "bert")
    weights = load_file(file := folder / "bert" / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][9947] = float("nan")  # The word "poison".
    save_file(weights, file)
    keys = f"{ALICE},{BOB},carol"
    with Server(folder, *models, *flags.split(), STOKER_API_KEY=keys) as server:
        server.http.headers.update(bearer(ALICE))
        yield server


@pytest.fixture
def client(server):
    return server.openai.with_options(api_key=ALICE)


def chat(text, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 4, "seed": 1} | more


def settled(client, response):
    def poll():
        now = client.responses.retrieve(response.id)
        return now.status not in ("queued", "in_progress") and now

    return wait_until(poll)


def test_a_batch_answers_as_the_route_would_in_the_order_of_its_input(server, client):
    bodies = {f"row {at}": chat(f"{'ba'[at % 2] * 90} {at}", model="tiny") for at in range(6)}
    lines = [line(name, **body) | {"method": "POST", "url": CHAT} for name, body in bodies.items()]
    before = metric(server, "generated_tokens_total")
    batch = submit(client, lines, CHAT, metadata={"run": "<b>\0"})
    output, errors = results(client, batch)
    batch = client.batches.retrieve(batch.id)
    openai.types.Batch.model_validate(batch.to_dict())
    assert (batch.status, batch.model, batch.metadata) == ("completed", "tiny", {"run": "<b>\0"})
    assert batch.request_counts.to_dict() == {"total": 6, "completed": 6, "failed": 0}
    assert batch.usage.output_tokens == metric(server, "generated_tokens_total") - before == 24
    assert (ids(output), errors, batch.error_file_id) == (list(bodies), [], None)
    for entry, body in zip(output, bodies.values(), strict=True):
        validate_openai(entry["response"]["body"], "CreateChatCompletionResponse")
        assert entry["response"]["body"]["choices"] == server.ask(CHAT, **body)["choices"]


def test_completions_and_embeddings_run_in_batches(server, client):
    body = {"prompt": ["a", "b"], "max_tokens": 2, "seed": 1}
    [entry], _ = results(client, submit(client, [line(1, **body)], COMPLETE))
    assert entry["custom_id"] == 1
    assert entry["response"]["body"]["choices"] == server.ask(COMPLETE, **body)["choices"]
    [entry], _ = results(client, submit(client, [line("a", input=["a", "b"])], "/v1/embeddings"))
    assert entry["response"]["body"] == server.ask("/v1/embeddings", input=["a", "b"])


def test_a_text_that_the_model_cannot_embed_fails_alone(client):
    lines = [line("bad", input="poison"), line("good", input="a")]
    batch = submit(client, lines, "/v1/embeddings")
    assert not once(client, batch, lambda now: now.errors or now.completed_at).errors
    output, [error] = results(client, batch)
    assert ids(output) == ["good"]
    assert "NaN" in error["error"]["message"]


def test_responses_of_a_batch_continue_stored_ones_and_are_stored_as_asked(client):
    first = client.responses.create(model="tiny", input="Hi", max_output_tokens=2)
    body = {"input": "More", "max_output_tokens": 2, "previous_response_id": first.id}
    lines = [line("kept", **body), line("not", **body, store=False), line("bad", input=[])]
    output, [error] = results(client, submit(client, lines, "/v1/responses"))
    kept, dropped = (entry["response"]["body"] for entry in output)
    validate_response(kept)
    assert len(client.responses.input_items.list(kept["id"]).data) == 3
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(dropped["id"])
    assert error["response"]["body"]["error"]["param"] == "input"


def test_a_bad_line_fails_alone_with_its_number_and_cause(client):
    lines = [
        line("good", **chat("Hi")),
        "",
        '{"custom_id": "cut", "body": {"mess',
        line("good", **chat("Again")),
        line("hot", **chat("Hi", temperature=-1)),
        line("long", **chat("word " * 3000)),
        line("lost", **chat("Hi", model="gpt-4o")),
        line("wrong", **chat("Hi", model="bert")),
        line("last", **chat("Hi")),
    ]
    output, errors = results(client, batch := submit(client, lines, CHAT))
    assert ids(output) == ["good", "last"]
    assert [(each["line"], each["custom_id"], each["error"]["code"]) for each in errors] == [
        (3, "cut", "invalid_json_line"),
        (4, None, "duplicate_custom_id"),
        (5, "hot", "invalid_request"),
        (6, "long", "context_length_exceeded"),
        (7, "lost", "model_not_found"),
        (8, "wrong", "invalid_request"),
    ]
    assert errors[2]["error"]["message"].startswith("Line 5: temperature")
    assert [each["response"] and each["response"]["status_code"] for each in errors[1:5]] == [
        None,
        400,
        400,
        404,
    ]
    assert ended(client, batch).request_counts.failed == 6


def test_what_had_no_effect_is_named(server, client):
    lines = [line("a", **chat("Hi", stream=True, colour=1)) | {"note": 1}, line("b", **chat("Hi"))]
    output, _ = results(client, batch := submit(client, lines, CHAT))
    assert sorted(output[0]["response"]["ignored"]) == ["colour", "note", "stream"]
    assert "ignored" not in output[1]["response"]
    again = server.post("/v1/batches", input_file_id=batch.input_file_id, endpoint=CHAT, size=1)
    assert again.headers["stoker-ignored"] == "size"


def test_cancelling_keeps_what_is_finished_and_accounts_for_the_rest(server, client):
    lines = [line("quick", prompt="A", max_tokens=1), line("slow", **ENDLESS)]
    batch = submit(client, lines)
    client.files.delete(batch.input_file_id)
    wait_until(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    assert server.http.delete(f"/v1/batches/{batch.id}").status_code == 400
    assert client.batches.cancel(batch.id).status == "cancelling"
    output, [error] = results(client, batch)
    assert (ids(output), error["custom_id"]) == (["quick"], "slow")
    assert error["error"]["code"] == "batch_cancelled"
    assert client.batches.cancel(batch.id).status == "cancelled"
    wait_until(lambda: metric(server, "job_lines_in_flight") == 0)
    assert server.http.delete(f"/v1/batches/{batch.id}").json()["deleted"]
    assert refusal(server.http.get(f"/v1/batches/{batch.id}")) == (404, "batch_not_found")


def test_a_batch_expires_at_the_end_of_its_window(client):
    batch = submit(client, [line("slow", **ENDLESS)], window="1s")
    _, [error] = results(client, batch)
    assert (ended(client, batch).status, error["error"]["code"]) == ("expired", "batch_expired")


def test_a_file_comes_back_byte_for_byte_under_its_own_name(client):
    content, name = bytes(range(256)) * 9000, "../é <b>.jsonl"
    expiry = {"anchor": "created_at", "seconds": 3600}
    file = client.files.create(file=(name, content), purpose="batch", expires_after=expiry)
    openai.types.FileObject.model_validate(file.to_dict())
    assert (file.filename, file.bytes) == (name, len(content))
    assert file.expires_at - file.created_at == 3600
    assert client.files.retrieve(file.id) == file
    assert client.files.content(file.id).content == content
    assert client.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.content(file.id)


def test_a_file_that_goes_during_its_download_is_cut_short_and_logged_as_that():
    async def pieces():
        yield b"part"
        raise FileNotStoredError("file-1")

    async def send(message):
        sent.append(message)

    sent, scope = [], {RECORD_KEY: Record("id", print, None)}
    asyncio.run(ClosingStream(pieces(), "text/plain", {})(scope, asyncio.Event().wait, send))
    assert sent[-1]["more_body"]
    assert scope[RECORD_KEY].error.code == "file_not_found"


def test_lists_go_page_by_page_even_while_their_files_are_deleted(server):
    client = server.openai.with_options(api_key="carol")
    made = [submit(client, [line("a")]) for _ in range(3)]
    assert [each.id for each in client.batches.list(limit=2)] == [each.id for each in made[::-1]]
    inputs = client.files.list(limit=2, order="asc", purpose="batch")
    assert [client.files.delete(each.id).id for each in inputs] == [
        each.input_file_id for each in made
    ]
    assert not client.files.list(purpose="batch").data


def test_files_and_jobs_belong_to_their_key(server, client):
    batch = ended(client, submit(client, [line("a", prompt="A", max_tokens=1)]))
    response = client.responses.create(input="Hi", background=True, max_output_tokens=1)
    for method, path in (
        ("GET", f"files/{batch.input_file_id}"),
        ("GET", f"files/{batch.output_file_id}/content"),
        ("DELETE", f"files/{batch.output_file_id}"),
        ("GET", f"batches/{batch.id}"),
        ("POST", f"batches/{batch.id}/cancel"),
        ("DELETE", f"batches/{batch.id}"),
        ("POST", f"responses/{response.id}/cancel"),
    ):
        assert server.http.request(method, f"/v1/{path}", headers=bearer(BOB)).status_code == 404
    other = server.openai.with_options(api_key=BOB)
    assert not other.batches.list().data
    assert batch.input_file_id not in [each.id for each in other.files.list()]
    with pytest.raises(openai.NotFoundError):
        other.batches.create(
            input_file_id=batch.input_file_id, endpoint=COMPLETE, completion_window="24h"
        )


def test_limits_on_size_name_their_flags_and_deleting_makes_room(server):
    def upload(size):
        return server.http.post("/v1/files", files={"file": b"x" * size}, headers=bearer(BOB))

    assert "--max-file-size" in upload(3_000_001).text
    held = [upload(2_500_000).json()["id"] for _ in range(2)]
    assert refusal(full := upload(2_500_000)) == (507, "storage_quota_exceeded")
    assert "--storage-per-key" in full.text
    server.http.delete(f"/v1/files/{held[0]}", headers=bearer(BOB))
    assert upload(2_500_000).status_code == 200


@pytest.mark.parametrize(
    ("content", "fields", "words"),
    [
        (b"\n\n", {}, "It is empty"),
        (b"id,text\n1,Hello\n", {}, "stoker batch"),
        (json.dumps([line("a")], indent=2).encode(), {}, "one request on each line"),
        (b"{}", {"window": "1y"}, "completion_window"),
        (b"{}", {"endpoint": "/v1/moderations"}, "/v1/embeddings"),
        (b"{}", {"output_expires_after": {"seconds": 10**9}}, "--file-retention-days"),
    ],
)
def test_what_cannot_be_a_batch_is_refused_and_leaves_none_behind(client, content, fields, words):
    before = [each.id for each in client.batches.list()]
    with pytest.raises(openai.BadRequestError, match=words):
        submit(client, content, **fields)
    assert [each.id for each in client.batches.list()] == before


def test_a_file_for_another_purpose_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="only for batches"):
        client.files.create(file=b"text", purpose="user_data")


def test_a_background_response_is_the_one_that_a_waiting_client_would_get(server, client):
    first = client.responses.create(model="tiny", input="Hi", max_output_tokens=2)
    asked = {"input": "More", "previous_response_id": first.id, "instructions": "Be brief."}
    asked |= {"max_output_tokens": 5, "temperature": 0}
    expected = client.responses.create(**asked)
    queued = client.responses.create(**asked, background=True)
    client.responses.delete(first.id)
    assert (queued.status, queued.background, queued.output) == ("queued", True, [])
    validate_response(queued.to_dict())
    done = settled(client, queued)
    validate_response(done.to_dict())
    assert (done.id, done.created_at, done.background) == (queued.id, queued.created_at, True)
    assert (done.output_text, done.status) == (expected.output_text, expected.status)
    assert done.usage.input_tokens == expected.usage.input_tokens
    assert client.responses.cancel(done.id) == done
    assert client.responses.create(input="On", previous_response_id=done.id, max_output_tokens=1)


def test_a_background_response_that_fails_says_why(client):
    failed = settled(client, client.responses.create(input="word " * 3000, background=True))
    validate_response(failed.to_dict())
    assert (failed.status, failed.error.code) == ("failed", "invalid_prompt")
    assert "context length" in failed.error.message


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"store": False}, "must be stored"), ({"stream": True}, "poll"), ({"model": "x"}, "served")],
)
def test_a_background_response_that_cannot_work_is_refused_at_once(client, fields, words):
    with pytest.raises(openai.APIStatusError, match=words):
        client.responses.create(input="Hi", background=True, **fields)


def test_only_a_background_response_can_be_cancelled(client):
    with pytest.raises(openai.BadRequestError, match="background"):
        client.responses.cancel(client.responses.create(input="Hi", max_output_tokens=1).id)
