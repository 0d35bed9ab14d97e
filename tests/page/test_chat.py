"""Writing, sending, attaching and the settings, against real servers."""

import base64
import io
import json
import re
import shlex
import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.server import Server, clean_environment, wait_until
from tests.support.speech import WHISPER, speak, wav
from tests.support.vision import blotches, encoded, write_tiny_vision_model

KEY = "the-right-key"
MARKUP = """<script>document.title = "ran"</script>

Some <b onclick="document.title = 'ran'">bold</b> and <img src="/page/icon.svg?tag"> text.

![chart](/page/icon.svg?image) ![photo](http://127.0.0.1/photo.png)
[run](javascript:document.title='ran') **strong**"""
SCHEMA = {"type": "object", "properties": {"schema": {"const": 1}}}
WRAPPED = {"name": "reply", "strict": True, "schema": SCHEMA}
AS_TYPED = {
    "Temperature": {"0,7": 0.7, " .5 ": 0.5, "１": 1, "1e-1": 0.1, "7%": None, "0,7,1": None},  # noqa: RUF001
    "Max tokens": {"1,000": 1000, "2 048": 2048, "1.000": 1000, "1,5": None, "0": None},
    "Seed": {"-1": -1, "9" * 20: None, "0x10": None},
    "JSON schema": {
        json.dumps(SCHEMA): SCHEMA,
        json.dumps(WRAPPED): SCHEMA,
        json.dumps({"type": "json_schema", "json_schema": WRAPPED}): SCHEMA,
        json.dumps({"text": {"format": {"type": "json_schema"} | WRAPPED}}): SCHEMA,
        json.dumps({"type": "function", "function": {"parameters": SCHEMA}}): SCHEMA,
        json.dumps({"properties": SCHEMA["properties"]}): SCHEMA,
        f'"response_format": {json.dumps({"json_schema": WRAPPED})},': SCHEMA,
        f"```json\n{json.dumps(SCHEMA)}\n```": SCHEMA,
        '{"type": "json_object"}': {"type": "object"},
        '{"city": "Paris"}': None,
        "[]": None,
    },
}
"""What each is read as. None is refused."""


@pytest.fixture(scope="module")
def office(tmp_path_factory, tiny_folder):
    """With a key and a proxy's path. It serves `tiny`, a vision model and Whisper from a folder."""
    folder = tmp_path_factory.mktemp("office")
    write_tiny_vision_model(folder / "models/seer", "idefics3")
    flags = f"--api-key {KEY} --root-path team/llm/ --max-body-size 200KB --models-dir models"
    with Server(folder, tiny_folder, WHISPER, *flags.split()) as server:
        yield server


def running(server):
    return server.http.get("/").json()["models"][0]["running"]


def contents(request):
    return [message["content"] for message in request["messages"]]


def give_key(chat, key):
    chat.page.get_by_label("API key").fill(key)
    chat.page.keyboard.press("Enter")


def test_a_real_model_answers_is_stopped_and_continues(visit, smol):
    chat = visit(smol)
    chat.set({"Temperature": "0", "Max tokens": "3", "System prompt": "Be brief."})
    chat.ask("What is the capital of France?")
    expect(chat.reply).to_contain_text("Cut off at the token limit")
    chat.set({"Max tokens": ""})
    chat.button("Continue").click()
    expect(chat.answer).to_have_text("The capital of France is Paris.")
    chat.wait()
    figures = r"SmolLM2-135M-Instruct[\d.]+ m?s to first token[\d.]+ tokens/s[1-9]\d* of \d+ prompt"
    expect(chat.reply.get_by_label("Figures")).to_have_text(re.compile(figures))

    first = chat.copied("Copy reply")
    chat.add_to_requests(ignore_eos=True)
    chat.box.fill("And of Italy?")
    chat.double_click("Send")
    expect(chat.answer).to_contain_text("Rome")
    asked = ["Be brief.", "What is the capital of France?", first, "And of Italy?"]
    assert contents(chat.sent[-1]) == asked
    assert running(smol) == 1
    chat.page.keyboard.press("Escape")
    expect(chat.reply).to_contain_text(re.compile("Rome.*Stopped", re.DOTALL))
    wait_until(lambda: running(smol) == 0)

    chat.send("0123456789" * 700)
    expect(chat.reply).to_contain_text(re.compile(r"Reading the prompt: [\d,]+ tokens to go"))
    expect(chat.reply.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0\.\d"))
    chat.button("Stop").click()
    expect(chat.reply.get_by_label("Figures")).to_contain_text("Stopped")
    wait_until(lambda: running(smol) == 0)


def test_markup_stays_text_reasoning_is_folded_and_a_broken_stream_says_so(visit, tiny):
    chat = visit(tiny)
    chat.ask(MARKUP, MARKUP)
    for line in MARKUP.split("\n\n")[:2]:
        expect(chat.answer).to_contain_text(line)
    expect(chat.questions).to_have_text(MARKUP)
    expect(
        chat.page.locator("article, #conversations, h1").locator("script, b, img")
    ).to_have_count(0)
    expect(chat.answer.locator("a")).to_have_text(["Image: photo"])
    assert chat.page.title() == "Stoker"

    deltas = [{"reasoning_content": "Let me <think>."}, {"content": "Four"}]
    stream = "".join(f"data: {json.dumps({'choices': [{'delta': each}]})}\n\n" for each in deltas)
    chat.page.route("**/chat/completions", lambda route: route.fulfill(body=f": wait\n\n{stream}"))
    chat.ask("2 + 2?")
    expect(chat.answer).to_have_text("Four")
    expect(chat.reply.get_by_role("alert")).to_contain_text("ended before the reply did")
    expect(chat.reply.get_by_text("Let me <think>.")).to_be_hidden()
    chat.reply.get_by_text("Reasoning").press("Enter")
    expect(chat.reply.get_by_text("Let me <think>.")).to_be_visible()

    waiting = []
    chat.page.route("**/chat/completions", lambda route: waiting.append(route))
    chat.button("Continue").click()
    expect(chat.reply.get_by_role("progressbar")).to_be_visible()
    search = chat.page.get_by_label("Search conversations")
    search.fill("four")
    search.press("Escape")
    expect(search).to_have_value("")
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    chat.titles.focus()
    wait_until(lambda: chat.sent and waiting)[0].abort()
    chat.wait()
    expect(chat.titles).to_be_focused()

    ending = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    empty = {
        "body": f"data: {json.dumps(ending)}\n\ndata: [DONE]\n\n",
        "headers": {"stoker-ignored": "messages[0].content[0], seed"},
    }
    chat.page.route("**/chat/completions", lambda route: route.fulfill(**empty))
    chat.ask("And the picture?")
    expect(chat.reply).to_contain_text(re.compile("every picture.*empty answer.*No effect: seed$"))

    chat.button("Edit").last.press("Enter")
    editor = chat.page.get_by_label("Edited message")
    editor.fill("Many words")
    editor.press("Escape")
    chat.button("Undo").press("Enter")
    expect(editor).to_have_value("Many words")
    expect(chat.box).to_be_focused()
    chat.page.get_by_label("Options for").press("Enter")
    chat.page.get_by_label("Name", exact=True).fill("Sums")
    chat.page.keyboard.press("Enter")
    expect(chat.button("Options for Sums")).to_be_focused()


def test_settings_are_read_as_typed_and_copied_code_makes_the_same_request(visit, tiny):
    def read(label, text):
        script = """async ([field, text]) => {
          const { readSettings } = await rig.module("js/settings/panel.js");
          field.value = text;
          const options = readSettings()?.options;
          field.value = "";
          return options?.response_format?.json_schema.schema ?? options?.[field.name] ?? null;
        }"""
        return chat.page.evaluate(script, [fields[label], text])

    chat = visit(tiny, viewport={"width": 800, "height": 320})
    expect(chat.picker).to_have_value("tiny")
    fields = {label: chat.page.get_by_label(label).element_handle() for label in AS_TYPED}
    for label, cases in AS_TYPED.items():
        assert {text: read(label, text) for text in cases} == cases
    chat.page.keyboard.press("Escape")

    chat.set({"JSON schema": "{nope", "Temperature": "0,7", "Top k": "3", "Reasoning budget": "0"})
    chat.send('It\'s $HOME, \\n `id`\n"é" 🙂')
    expect(chat.page.get_by_role("alert")).to_contain_text("JSON schema:")
    expect(chat.page.get_by_role("alert")).to_be_in_viewport(ratio=0.99)
    chat.check_accessibility()
    assert chat.sent == []
    answer = {"ok": True, "why": None}
    wrapper = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": answer}}}
    chat.page.get_by_label("JSON schema").fill(json.dumps(wrapper))
    chat.page.keyboard.press("Escape")
    chat.box.press("Enter")
    chat.wait()
    assert json.loads(chat.copied("Copy code")) == answer
    assert (chat.sent[0]["temperature"], chat.sent[0]["thinking_budget"]) == (0.7, 0)

    chat.button("Settings").click()
    command = chat.copied("Copy as curl")
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert json.loads(shlex.split(command)[-1]) | streaming == chat.sent[0]
    reply = json.loads(run("sh", "-c", command).stdout)
    assert json.loads(reply["choices"][0]["message"]["content"]) == answer
    program = chat.copied("Copy as Python")
    assert "pip install openai" in program
    assert json.loads(run(sys.executable, "-c", program).stdout) == answer


def run(*command, **variables):
    environment = clean_environment(no_proxy="*", NO_PROXY="*", **variables)
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


def test_a_key_is_asked_for_until_it_is_right_and_serves_the_api_page_and_code(visit, office):
    chat = visit(office, path="/team/llm")
    dialog = chat.page.get_by_role("dialog")
    expect(dialog).to_be_visible()
    expect(dialog.get_by_role("alert")).to_have_count(0)
    give_key(chat, "a-wrong-key")
    expect(dialog.get_by_role("alert")).to_have_text("The server refused that key.")
    give_key(chat, f" {KEY} ")
    expect(chat.picker).to_have_value("tiny")
    chat.reload()
    chat.set({"Max tokens": "2"})
    chat.ask("Hello")
    expect(chat.reply).to_contain_text("tokens/s")

    chat.button("Settings").click()
    command, program = chat.copied("Copy as curl"), chat.copied("Copy as Python")
    assert "# Set STOKER_API_KEY" in program
    assert "Set STOKER_API_KEY" in run("sh", "-c", command).stderr
    assert json.loads(run("sh", "-c", command, STOKER_API_KEY=KEY).stdout)["model"] == "tiny"
    kept = chat.page.evaluate("JSON.stringify(localStorage)") + chat.stored_text()
    assert KEY not in command + program + kept

    chat.page.keyboard.press("Escape")
    with chat.page.context.expect_page() as opening:
        chat.go_to("API")
    docs = opening.value
    docs.get_by_text("List Models").click()
    docs.get_by_role("button", name="Try it out").click()
    docs.get_by_role("button", name="Execute").click()
    expect(docs.locator(".live-responses-table")).to_contain_text('"tiny"')
    expect(docs.locator(".request-url")).to_contain_text(f"{office.url}/team/llm/v1/models")

    keys = iter(["wrong", KEY])
    docs.on("dialog", lambda dialog: dialog.accept(next(keys)))
    docs.evaluate("sessionStorage.clear()")
    docs.goto(f"{office.url}/team/llm/docs/", wait_until="commit")
    expect(docs.get_by_text("List Models")).to_be_visible()


def test_files_are_attached_pasted_and_dropped_or_refused_with_the_reason(visit, office):
    chat = visit(office)
    give_key(chat, KEY)
    expect(chat.picker).to_have_value("tiny")
    picture = blotches(64, 48)
    files = {
        "<b>é.csv": "prix;café\r\n".encode("cp1252"),
        "wide.ts": "let ß = '```';".encode("utf-16"),
        "talk.wav": wav(speak()),
        "photo.txt": picture,
        "report.pdf": b"%PDF-1.7\n",
        "empty.md": b"",
    }
    chat.choose_files("Attach files", files)
    refusals = chat.page.get_by_role("alert")
    expect(refusals).to_contain_text("empty.md was not attached. It is empty.")
    expect(refusals).to_contain_text("photo.txt was not attached. tiny does not read pictures.")
    expect(refusals).to_contain_text("report.pdf was not attached. It is not text")
    assert chat.page.evaluate("rig.drop({ 'dropped.md': '# Hi' })") == "taken"
    names = ["<b>é.csv", "wide.ts", "talk.wav", "dropped.md"]
    expect(chat.page.get_by_label("Attachments").get_by_role("listitem")).to_have_text(names)
    expect(chat.page.get_by_label("Being read")).to_have_count(0)
    chat.reload()
    chat.button("Remove dropped.md").press("Enter")
    expect(chat.button("Remove talk.wav")).to_be_focused()
    chat.check_accessibility()
    chat.ask("Sum up", "Done")
    table, code, speech, question = contents(chat.sent[0])[0].split("\n\n")
    assert table == 'The file "<b>é.csv":\n```\nprix;café\r\n```'
    assert code == "The file \"wide.ts\":\n````\nlet ß = '```';\n````"
    assert re.match(r'Transcript of the recording "talk.wav":\n```\n.*children', speech)
    assert question == "Sum up"
    chat.questions.get_by_text("talk.wav").click()
    expect(chat.questions.get_by_text("children")).to_be_visible()
    assert "# Hi" not in chat.stored_text()

    chat.button("New chat").click()
    chat.picker.select_option("seer")
    chat.choose_files("Attach files", {"wide.bmp": encoded(Image.new("RGB", (4096, 8)), "BMP")})
    expect(chat.page.get_by_label("Being read")).to_have_count(0)
    chat.ask("What is it?", "A line")
    url = contents(chat.sent[-1])[0][0]["image_url"]["url"]
    with Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as sent:
        assert (sent.format, sent.size) == ("JPEG", (2048, 4))
    expect(chat.page.get_by_alt_text("wide.bmp")).to_have_js_property("naturalWidth", 2048)
    expect(chat.reply.get_by_label("Figures")).to_contain_text("seer")

    # Two of these are more than the server takes in one body.
    for _ in range(2):
        chat.choose_files("Attach files", {"padded.png": picture + bytes(90_000)})
        expect(chat.page.get_by_label("Being read")).to_have_count(0)
        chat.ask("", "Blotches")
    expect(chat.answer).to_have_text("Blotches")
    expect(chat.reply).to_contain_text("The first 4 messages were left out")

    (office.folder / "models/seer").rename(office.folder / "away")
    try:
        expect(chat.page.get_by_role("alert")).to_contain_text("seer is no longer served")
        expect(chat.picker).to_have_value("seer")
    finally:
        (office.folder / "away").rename(office.folder / "models/seer")


def test_a_phone_fits_the_chat_follows_its_end_and_keeps_taps_off_the_page(visit, tiny, browser):
    def is_at_the_end():
        return scroller.evaluate("(e) => e.scrollHeight - e.scrollTop - e.clientHeight < 2")

    chat = visit(tiny, viewport={"width": 360, "height": 640}, color_scheme="dark")
    scroller = chat.page.locator("#scroller")
    wide = "wide" * 30
    lines = "".join(f"Line {number}\n\n" for number in range(45))
    chat.start(f"{wide}\n" * 20 + "The end", f"{wide}\n```\n{wide}\n```\n{lines}", until="Line 20")
    assert scroller.evaluate("(e) => Math.max(e.scrollWidth, document.body.scrollWidth)") == 360
    chat.box.fill("A growing\n" * 8)
    chat.release(until="Line 30")
    expect(chat.answer).to_contain_text("Line 30")
    wait_until(is_at_the_end)
    scroller.evaluate(
        "(e) => new Promise((r) => { e.addEventListener('scroll', r); e.scrollTop -= 10; })"
    )
    chat.release()
    chat.wait()
    assert not is_at_the_end()

    text = chat.questions.locator(".plain")
    assert text.evaluate("(e) => e.scrollHeight > e.clientHeight")
    chat.button("Show all").click()
    assert text.evaluate("(e) => e.scrollHeight === e.clientHeight")
    chat.check_accessibility()

    under = chat.button("Settings").bounding_box()
    chat.button("Menu").click()
    chat.page.mouse.click(under["x"] + 10, under["y"] + 10)
    expect(chat.button("New chat")).to_be_hidden()
    expect(chat.page.get_by_label("System prompt")).to_be_hidden()

    chat.choose_files("Attach files", {"talk.wav": wav(speak("Hello."))})
    expect(chat.page.get_by_role("alert")).to_contain_text("needs a speech-to-text model")

    chat.page.set_viewport_size({"width": 640, "height": 300})
    chat.button("Menu").click()
    assert chat.page.locator("#conversations").bounding_box()["height"] > 20
    chat.go_to("Models")
    expect(chat.button("Menu")).to_be_focused()
    if browser.browser_type.name == "chromium":  # Firefox's driver has no touch screen.
        screen = chat.page.context.new_cdp_session(chat.page)
        screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
        chat.page.go_back()
        chat.button("Settings").click()
        under = chat.button("Menu").bounding_box()
        for event, points in ("Start", [{"x": under["x"] + 9, "y": under["y"] + 9}]), ("End", []):
            screen.send(
                "Input.dispatchTouchEvent", {"type": f"touch{event}", "touchPoints": points}
            )
        expect(chat.page.get_by_label("System prompt")).to_be_hidden()
        expect(chat.button("New chat")).to_be_hidden()
        chat.button("Delete reply").click()
        expect(scroller).to_be_focused()
