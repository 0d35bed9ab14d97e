"""Metrics, traces and the log."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.operating.rig import CHAT, COMPLETE, HELLO, metric, patched, serve_puppets, write_puppets
from tests.support.server import Server, wait_until

DASHBOARD = Path(__file__).parents[2] / "deploy" / "grafana.json"
PARENT = "b7ad6b7169203331"
SECRET = "xylophone"


@pytest.fixture
def promtool():
    places = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (found := shutil.which("promtool", path=places)):
        assert not os.environ.get("CI"), ".ci/run should have installed promtool"
        pytest.skip("promtool is not installed. It comes with Prometheus.")

    def run(*arguments, text=None):
        result = subprocess.run([found, *arguments], input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def traced(server, collector, path, **body):
    """The response, its span with that span's attributes, and the phases in order."""
    trace = secrets.token_hex(16)
    response = server.http.post(path, json=body, headers={"traceparent": f"00-{trace}-{PARENT}-01"})

    def arrived():
        every = [s for b in collector.batches for scope in b.scope_spans for s in scope.spans]
        spans = [span for span in every if span.trace_id.hex() == trace]
        return spans if spans and spans[-1].parent_span_id.hex() == PARENT else None

    *phases, span = wait_until(arrived)
    values = {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes
    }
    return response, span, values, phases


def logged(server, response):
    request_id = response.headers["x-request-id"]
    [line] = wait_until(lambda: [each for each in server.log.splitlines() if request_id in each])
    return line


def test_counters_follow_the_replies(team):
    names = [f"{kind}_tokens_total" for kind in ("prompt", "cached", "generated")]
    names += ["time_to_first_token_seconds_count", "request_duration_seconds_count"]
    before = [metric(team, name, model="tiny") for name in names]
    body = {"prompt": "Count these tokens twice. " * 9, "max_tokens": 5, "ignore_eos": True}
    _, usage = (team.ask(COMPLETE, **body)["usage"] for _ in range(2))
    after = [metric(team, name, model="tiny") for name in names]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    growth = [now - then for now, then in zip(after, before, strict=True)]
    assert growth == [2 * usage["prompt_tokens"], cached, 10, 2, 2]
    assert metric(team, "time_between_tokens_seconds_count") >= 4
    assert 0 < metric(team, "kv_used_tokens") <= metric(team, "kv_capacity_tokens")
    assert metric(team, "model_loads_total", model="tiny") == 1


def test_cpu_and_memory_count_the_workers(team):
    processes = [psutil.Process(team.process.pid), *team.workers]
    seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
    assert metric(team, "cpu_seconds_total") >= seconds - 1e-6
    memory = sum(process.memory_info().rss for process in processes)
    assert metric(team, "memory_bytes") == pytest.approx(memory, rel=0.1)


def test_nothing_that_a_client_sends_becomes_a_label(team):
    before = metric(team, "errors_total", route="/chat/completions", code="model_not_found")
    for prefix in ("/v1", "/api/v1", ""):
        team.post(f"{prefix}/chat/completions", model=SECRET, messages=HELLO)
    for path in (f"/{SECRET}", f"/v1/models/{SECRET}", f"/v1/responses/{SECRET}"):
        assert team.http.get(path).status_code == 404
    assert SECRET not in team.http.get("/metrics").text
    after = metric(team, "errors_total", route="/chat/completions", code="model_not_found")
    assert after - before == 3


def test_promtool_accepts_the_metrics_and_the_dashboards_queries(team, promtool, tmp_path):
    team.ask(CHAT, messages=HELLO, max_tokens=5)
    team.post(CHAT)
    text = team.http.get("/metrics").text
    promtool("check", "metrics", text=text)
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert set(re.findall(r"stoker_\w+", " ".join(queries))) <= set(re.findall(r"stoker_\w+", text))
    rules = [
        {"record": f"query_{at}", "expr": query.replace("$__rate_interval", "1m")}
        for at, query in enumerate(queries)
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules")


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (CHAT, {"messages": HELLO, "max_tokens": 3, "seed": 2**70}, "chat tiny"),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 3, "stream": True}, "chat tiny"),
        (COMPLETE, {"prompt": "Hello", "max_tokens": 3}, "text_completion tiny"),
        ("/v1/embeddings", {"input": "Hello"}, "embeddings bert"),
    ],
)
def test_a_request_is_a_span_of_its_callers_trace_with_its_phases(
    team, collector, path, body, name
):
    greedy = {"temperature": 0} if "max_tokens" in body else {}  # Or it might end early.
    response, span, values, phases = traced(team, collector, path, **body, **greedy)
    assert (
        span.name == f"{values['gen_ai.operation.name']} {values['gen_ai.response.model']}" == name
    )
    assert values["stoker.request.id"] == response.headers["x-request-id"]
    assert values["gen_ai.usage.input_tokens"] > 0
    assert values["gen_ai.usage.output_tokens"] == body.get("max_tokens", 0)
    expected = ["queue", "prompt", "generation"][: 3 if "max_tokens" in body else 2]
    assert [phase.name for phase in phases] == expected
    assert {phase.parent_span_id for phase in phases} == {span.span_id}
    edges = [
        edge for each in phases for edge in (each.start_time_unix_nano, each.end_time_unix_nano)
    ]
    times = [span.start_time_unix_nano, *edges, span.end_time_unix_nano]
    assert times == sorted(times)


def test_a_failure_marks_its_span(team, collector):
    _, span, values, _ = traced(team, collector, COMPLETE, prompt=[5] * 3000)
    assert span.status.code == span.status.STATUS_CODE_ERROR
    assert values["error.type"] == "context_length_exceeded"


def test_a_json_line_has_the_replys_id_and_no_content(team, collector):
    body = {"prompt": "A bassoon", "structured_outputs": {"choice": ["glockenspiel"]}}
    response, *_ = traced(team, collector, COMPLETE, **body)
    assert response.json()["choices"][0]["text"] == "glockenspiel"
    line = json.loads(logged(team, response))
    assert (line["status"], line["model"], line["key"]) == (200, "tiny", 2)
    assert line["prompt_tokens"] == response.json()["usage"]["prompt_tokens"]
    seen = team.log + str(collector.batches) + team.http.get("/metrics").text
    assert not re.search("bassoon|glockenspiel", seen)


@pytest.mark.parametrize(("given", "kept"), [("gateway-7.a", True), ("two words", False)])
def test_a_callers_request_id_is_kept_if_it_is_fit_for_a_log(tiny, given, kept):
    response = tiny.http.get("/v1/models", headers={"x-request-id": given})
    assert (response.headers["x-request-id"] == given) == kept
    assert "GET /v1/models 200" in logged(tiny, response)


def test_content_is_logged_and_traced_when_the_operator_asks(tmp_path, collector):
    write_puppets(tmp_path, "model")
    with serve_puppets(tmp_path, "./model", "--log-content", **collector.environment) as server:
        response, _, values, _ = traced(
            server, collector, COMPLETE, prompt="An\noboe", max_tokens=2
        )
        assert r"An\noboe" in logged(server, response)
    [question], [answer] = (json.loads(values[f"gen_ai.{s}.messages"]) for s in ("input", "output"))
    assert question["parts"][0]["content"] == "An\noboe"
    assert answer["parts"][0]["content"] == response.json()["choices"][0]["text"]


def test_a_bug_is_logged_with_the_replys_id_and_not_the_exceptions_words(tmp_path, tiny_folder):
    command = patched("stoker.server.bodies", _MOST_DEPTH=None)
    with Server(tmp_path, "--models-dir", tiny_folder.parent, command=command) as server:
        response = server.post(CHAT, messages=HELLO)
    assert (response.status_code, response.json()["error"]["code"]) == (500, "internal_error")
    assert f"{response.headers['x-request-id']} failed with TypeError:" in server.log
    assert "bodies.py" in server.log
    assert "not supported between" not in server.log


def test_without_the_variables_the_tracing_library_is_never_loaded():
    script = (
        "import sys, stoker.cli.startup; from stoker.server.observing.tracing import tracing\n"
        "with tracing(): assert 'opentelemetry.sdk' not in sys.modules"
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run([sys.executable, "-c", script], env=plain, check=True)
