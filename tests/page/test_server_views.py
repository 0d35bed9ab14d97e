"""The live view and the models view, against servers that start, freeze, die and are managed."""

import re
import signal
import threading

import psutil
import pytest
from playwright.sync_api import expect

from tests.jobs.rig import Clerk, numbered, submit
from tests.support.gguf import write_tiny_gguf
from tests.support.server import StartingServer

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 640}
ADMIN_KEY = "the-admin-key"
SET_HIDDEN = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""
# So quick that no poll fails.
FEIGN_RESTART = """() => {
  const { json } = Response.prototype;
  Response.prototype.json = async function () {
    return { ...(await json.call(this)), started_at: 1 };
  };
}"""
WARNS_BEFORE_LEAVING = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"


@pytest.fixture(scope="module")
def weights(made_once):
    return made_once("views.gguf", lambda path: write_tiny_gguf(path, vocabulary=2048))


@pytest.fixture
def small(hub, weights, tmp_path):
    """The name of a model on the hub, whose download stalls half way until the gate is set."""
    (repository := tmp_path / "repository").mkdir()
    (repository / "small-Q8_0.gguf").write_bytes(weights.read_bytes())
    hub.repositories["team/small"] = repository
    hub.cdn.gate = threading.Event()
    return "team/small:Q8_0"


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def next_poll(page):
    """Returns when a status has been drawn, which it has by the time that another is asked for."""
    for _ in range(2):
        with page.expect_request(lambda request: request.url.endswith("/")):
            pass


def test_the_live_view_tells_of_a_download_and_of_each_gap(visit, machine, hub, small, tmp_path):
    server = StartingServer(tmp_path, small, "--threads=1", **machine)
    try:
        chat = visit(server, color_scheme="dark", viewport=PHONE)
        page, notices = chat.page, chat.page.locator("#notices")
        expect(notices).to_contain_text(re.compile(rf"downloading {small}: .* of \d+ MiB"))
        expect(notices.get_by_role("alert")).to_have_count(0)
        chat.add_to_requests(max_tokens=1)
        chat.box.fill("Early")
        chat.box.press("Enter")
        expect(chat.reply).to_contain_text("Waiting for the server to start")
        page.goto(f"{server.url}/#server")
        hub.cdn.gate.set()
        model = page.get_by_role("region", name=small)
        expect(model).to_contain_text("Ready")
        expect(notices).to_be_empty()
        expect(page.locator(".reply")).to_have_attribute("aria-busy", "false")
        assert [request["model"] for request in chat.sent] == [small]
        chat.check_accessibility()

        figures = page.locator("#live .chart strong")
        stretches = page.get_by_role("region", name="Memory").locator(".line")
        drawn = stretches.count()
        page.evaluate(SET_HIDDEN, True)
        expect(model).to_contain_text("Unknown")
        page.evaluate(SET_HIDDEN, False)
        expect(stretches.nth(drawn)).to_be_attached()

        drawn = stretches.count()
        page.evaluate(FEIGN_RESTART)
        expect(stretches.nth(drawn)).to_be_attached()

        drawn = stretches.count()
        psutil.Process(server.process.pid).suspend()
        page.goto(f"{server.url}/#chat")
        chat.button("Regenerate").click()
        expect(chat.reply).to_contain_text("No word from the server")
        page.goto(f"{server.url}/#server")
        expect(notices.get_by_role("alert")).to_contain_text("The server does not answer")
        expect(figures).to_have_text(["\N{EN DASH}"] * 4)
        expect(model).to_contain_text("Unknown")
        expect(model.get_by_role("progressbar")).to_have_count(0)
        psutil.Process(server.process.pid).resume()
        expect(model).to_contain_text("Ready")
        expect(stretches.nth(drawn)).to_be_attached()
        expect(notices).to_be_empty()

        page.goto(f"{server.url}/#models")
        expect(page.locator("#models-view")).to_contain_text("--manage-models", use_inner_text=True)
        row = page.get_by_role("listitem", name=small)
        expect(row.get_by_role("button")).to_have_text(["Unload"])
        expect(row.get_by_role("button")).to_be_disabled()
    finally:
        server.stop(signal.SIGKILL)
    expect(row).to_contain_text("Unknown")
    expect(row).not_to_contain_text("in memory")


@pytest.fixture
def managed(machine, tmp_path):
    """A server with a model whose jobs can be held, and a broken one."""
    (folder := tmp_path / "models").mkdir()
    (folder / f"{MARKUP}.gguf").write_bytes(b"Not a model.")
    clerk = Clerk(tmp_path)
    flags = "--models-dir", folder, "--manage-models", "--admin-key", ADMIN_KEY, "--grace-seconds=0"
    with clerk.serve(tmp_path, *flags, lease=60, **machine) as server:
        yield server, clerk
        clerk.hold.unlink(missing_ok=True)


def test_the_models_view_manages_models_and_follows_jobs(visit, managed, hub, small):
    server, clerk = managed
    chat = visit(server)
    page = chat.page
    chat.go_to("Models")
    broken = page.get_by_role("listitem", name=MARKUP)
    expect(broken).to_contain_text(re.compile("Broken.*GGUF"))
    chat.button("Enter an admin key").click()
    page.keyboard.press("Escape")
    chat.button("Enter an admin key").click()
    page.get_by_role("dialog").get_by_label("API key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")

    form, field = page.locator("#download"), page.get_by_label("Download a model")
    field.fill("nothing:1b")
    field.press("Enter")
    expect(form.get_by_role("alert")).to_contain_text("no such model or tag")
    field.fill(small)
    next_poll(page)
    page.keyboard.press("Enter")
    expect(form).to_contain_text(re.compile(rf"{small}: \d+ MiB of \d+ MiB"))
    assert page.evaluate(WARNS_BEFORE_LEAVING)
    press(form, "Cancel")
    expect(form.get_by_role("status")).to_contain_text("Stopped")
    assert not page.evaluate(WARNS_BEFORE_LEAVING)
    press(form, "Download")
    chat.go_to("Server")
    hub.cdn.gate.set()
    expect(page.get_by_role("region", name=small)).to_contain_text("Not loaded")
    chat.go_to("Models")
    expect(form.get_by_role("status")).to_have_text(f"Downloaded {small}.")

    row = page.get_by_role("listitem", name=small)
    expect(row).to_contain_text(re.compile(r"Not loadedLanguage model · \d+ MiB on disk"))
    press(row, "Load")
    expect(row).to_contain_text("Ready")
    expect(row.get_by_role("button", name="Unload")).not_to_have_attribute("aria-busy", "true")
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Not loaded")
    press(row, "Delete")
    page.keyboard.press("Escape")
    expect(row.get_by_role("button", name="Delete", exact=True)).to_be_focused()
    press(row, "Delete")
    press(row, "Keep")
    press(broken, "Delete")
    press(broken, "Delete files")
    expect(broken.get_by_role("alert")).to_contain_text("a file or folder of your own")

    clerk.hold.touch()
    with server.openai.with_options(api_key=ADMIN_KEY) as client:
        batch = submit(client, numbered(range(3), model="clerk"), metadata={"note": MARKUP})
    job = page.get_by_role("listitem", name=batch.id)
    expect(job).to_contain_text(re.compile(f"In progress0 of 3 done.*note: {re.escape(MARKUP)}"))
    expect(page.locator("#models-view img")).to_have_count(0)
    press(row, "Delete")
    page.set_viewport_size(PHONE)
    chat.check_accessibility()
    assert page.locator("#models-view").evaluate("(view) => view.scrollWidth <= view.clientWidth")
    press(job, "Cancel")
    expect(job).to_contain_text(re.compile("Cancelling|Cancelled"))
    clerk.hold.unlink()
    expect(job).to_contain_text("Cancelled")
    press(row, "Delete files")
    expect(row).to_have_count(0)
    assert [model["id"] for model in server.http.get("/").json()["models"]] == ["clerk"]
