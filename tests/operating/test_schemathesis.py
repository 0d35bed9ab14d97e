"""Requests made up from Stoker's own OpenAPI document, sound and unsound, never get a 5xx."""

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.operating.rig import ALICE, bearer

pytestmark = pytest.mark.filterwarnings("ignore::hypothesis.errors.HypothesisWarning")

ROUTES = [
    "POST /v1/chat/completions",
    "POST /v1/completions",
    "POST /v1/infill",
    "POST /v1/responses",
    "POST /v1/messages",
    "POST /v1/messages/count_tokens",
    "POST /v1/embeddings",
    "POST /v1/rerank",
    "POST /v1/audio/transcriptions",
    "POST /v1/audio/translations",
    "POST /api/chat",
    "POST /api/generate",
    "POST /api/embed",
    "POST /api/embeddings",
    "POST /api/show",
    "POST /api/pull",
    "POST /tokenize",
    "POST /detokenize",
    "GET /v1/responses/{response_id}",
    "DELETE /v1/responses/{response_id}",
    "GET /v1/responses/{response_id}/input_items",
    "POST /v1/responses/{response_id}/cancel",
    "POST /v1/files",
    "GET /v1/files/{file_id}",
    "GET /v1/files/{file_id}/content",
    "DELETE /v1/files/{file_id}",
    "POST /v1/batches",
    "GET /v1/batches/{batch_id}",
    "POST /v1/batches/{batch_id}/cancel",
    "DELETE /v1/batches/{batch_id}",
    "GET /v1/models/{model}",
]


@pytest.fixture(scope="module")
def schema(team):
    return schemathesis.openapi.from_dict(team.http.get("/openapi.json").json())


def brief(body):
    """A made-up model would stop every request at the door, and a long reply only takes time."""
    if isinstance(body, dict):
        if isinstance(body.get("model"), str):
            del body["model"]
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
            if body.get(name) is None or (isinstance(body[name], int) and body[name] != 0):
                body[name] = 2


def test_every_route_that_takes_input_is_tried(schema):
    operations = [each.ok() for each in schema.get_all_operations()]
    assert {each.label for each in operations if "{" in each.path or each.method == "post"} == {
        *ROUTES
    }


@pytest.mark.parametrize("route", ROUTES)
def test_no_request_gets_a_server_error(team, schema, route):
    method, path = route.split()
    modes = [schema[path][method].as_strategy(mode) for mode in schemathesis.GenerationMode]

    @settings(max_examples=20, phases=[Phase.generate])
    @given(st.one_of(modes))
    def check(case):
        brief(case.body)
        response = case.call(base_url=team.url, headers=bearer(ALICE))
        assert response.status_code < 500, response.text
        assert '"code":"internal_error"' not in response.text

    check()
