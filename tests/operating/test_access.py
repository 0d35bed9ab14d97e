"""Keys, other sites' pages, and TLS."""

import ssl
import subprocess

import anthropic
import httpx2
import openai
import pytest

from stoker.cli.access import read_certificate, read_hosts, read_keys, read_origins
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError
from tests.operating.rig import ALICE, BOB, CHAT, COMPLETE, HELLO, bearer, refusal
from tests.support.server import Server, wait_until

FRIEND = "https://chat.example.com"


@pytest.fixture(scope="module")
def stranger(team):
    with httpx2.Client(base_url=team.url) as client:
        yield client


def test_every_route_but_health_and_the_page_needs_a_key(team, stranger):
    paths = team.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    assert len(routes) > 12
    for method, path in [*routes, ("get", "/docs"), ("get", "/nothing"), ("post", "/health")]:
        for headers in ({}, bearer(ALICE[:-1]), {"authorization": ALICE}):
            response = stranger.request(method, path, headers=headers)
            assert response.status_code == 401, path
            assert response.headers["www-authenticate"] == "Bearer"
    assert stranger.get("/health").status_code == 200
    assert stranger.get("/page/index.html").status_code == 200
    page = stranger.get("/", headers={"accept": "text/html"})
    assert page.headers["content-type"].startswith("text/html")
    assert stranger.get("/v1/models", headers={"accept": "text/html"}).status_code == 401


def test_the_sdks_send_their_keys_and_understand_a_refusal(team):
    ask = {"model": "tiny", "messages": HELLO, "max_tokens": 1}
    with anthropic.Anthropic(base_url=team.url, api_key=BOB) as claude:
        assert claude.messages.create(**ask)._request_id.startswith("req_")
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            claude.with_options(api_key="wrong-key").messages.create(**ask)
    both = bearer("placeholder") | {"x-api-key": BOB}
    assert team.http.get("/v1/models", headers=both).status_code == 200
    assert team.openai.with_options(api_key=ALICE).chat.completions.create(**ask).choices
    with pytest.raises(openai.AuthenticationError, match="not one of this server's") as refused:
        team.openai.chat.completions.create(**ask)
    wait_until(lambda: refused.value.request_id in team.log)
    assert not any(key in team.log for key in (ALICE, BOB, "wrong-key"))


def test_each_key_has_its_own_prefixes(team):
    def reused(key):
        body = {"prompt": "A private word. " * 30, "max_tokens": 1}
        usage = team.http.post(COMPLETE, json=body, headers=bearer(key)).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    assert [reused(key) for key in (ALICE, BOB, ALICE, BOB)] == [False, False, True, True]


def test_each_key_has_its_own_responses(team):
    name = team.ask("/v1/responses", input="Hello", max_output_tokens=2)["id"]
    for method in ("GET", "DELETE"):
        response = team.http.request(method, f"/v1/responses/{name}", headers=bearer(BOB))
        assert response.status_code == 404
    body = {"input": "More", "previous_response_id": name}
    continued = team.http.post("/v1/responses", json=body, headers=bearer(BOB))
    assert refusal(continued) == (400, "previous_response_not_found")
    assert team.http.get(f"/v1/responses/{name}").status_code == 200


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1"])
def test_another_sites_page_is_refused(tiny, team, origin):
    for server in (tiny, team):
        response = server.http.post(CHAT, json={"messages": HELLO}, headers={"origin": origin})
        assert refusal(response) == (403, "origin_not_allowed")
        assert "access-control-allow-origin" not in response.headers


def test_the_servers_own_page_passes_even_behind_a_proxy(team):
    proxied = {"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}
    for headers in ({"origin": team.url}, proxied):
        assert team.http.get("/v1/models", headers=headers).status_code == 200


def test_a_named_origin_needs_no_key_to_ask_first_and_can_read_a_refusal(stranger):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-any"}
    preflight = stranger.options(CHAT, headers={"origin": FRIEND} | asking)
    refused = stranger.post(CHAT, headers={"origin": FRIEND})
    assert (preflight.status_code, refused.status_code) == (200, 401)
    for response in (preflight, refused):
        assert response.headers["access-control-allow-origin"] == FRIEND


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example:8000", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
        ("LLM.example.com", 200),
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
    ],
)
def test_a_foreign_name_for_the_loopback_is_refused(team, host, status):
    headers = {"host": host, "origin": f"http://{host}"}
    assert team.http.get("/v1/models", headers=headers).status_code == status


def test_beyond_loopback_needs_a_key_or_the_operators_word():
    with pytest.raises(SettingsError, match=r"--api-key.*--open-access"):
        read_keys(Settings(host="0.0.0.0"), loopback=False)
    assert not read_keys(Settings(open_access=True), loopback=False)
    assert read_keys(Settings(api_key=["a,b"]), loopback=False).identify("b").number == 2
    assert read_hosts(Settings(), loopback=False) is None


def test_mistaken_settings_are_explained_without_showing_a_key(tmp_path):
    (tmp_path / "empty").write_text("# None yet\n")
    (tmp_path / "spaced").write_text("good\nsecret words\n")
    mistakes = {
        "not empty": {"api_key": [""]},
        "holds no key": {"api_key_file": tmp_path / "empty"},
        "line 2: a key must be ASCII text with no spaces": {"api_key_file": tmp_path / "spaced"},
    }
    for words, given in mistakes.items():
        with pytest.raises(SettingsError, match=words) as error:
            read_keys(Settings(**given), loopback=True)
        assert "secret" not in str(error.value)
    with pytest.raises(SettingsError, match="give a scheme"):
        read_origins(Settings(cors_origin=["example.com"]))
    with pytest.raises(SettingsError, match="in PEM form"):
        read_certificate(Settings(tls_cert=tmp_path / "empty"))
    with pytest.raises(SettingsError, match="No such file"):
        read_certificate(Settings(tls_cert=tmp_path / "absent"))


def test_tls_and_any_origin(tmp_path, tiny_folder):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    flags = ("--tls-cert", "cert.pem", "--tls-key", "key.pem", "--cors-origin", "*")
    trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    with (
        Server(tmp_path, "--models-dir", tiny_folder.parent, *flags) as server,
        httpx2.Client(verify=trust) as client,
    ):
        assert server.url.startswith("https://")
        response = client.get(f"{server.url}/v1/models", headers={"origin": "https://any.example"})
        assert response.json()["data"]
        assert response.headers["access-control-allow-origin"] == "*"
