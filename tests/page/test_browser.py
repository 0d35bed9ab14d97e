"""The page, in Chromium, against real servers."""

import json
import re
import shlex
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.server import Server, clean_environment, wait_until

BRIEF = {"Temperature": "0", "Max tokens": "8"}
MARKUP = """<script>document.title = "ran"</script>

Some <b onclick="document.title = 'ran'">bold</b> and <img src="/page/icon.svg?tag"> text.

![chart](/page/icon.svg?image) ![photo](http://127.0.0.1/photo.png)
[run](javascript:document.title='ran') **strong**

| a | b |
|---|--:|
| 1 | 2 |

```html
<i>if a < b && c</i>
```"""


def running(server):
    return server.http.get("/").json()["models"][0]["running"]


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_a_conversation_is_answered_measured_and_kept(visit, smol):
    chat = visit(smol)
    chat.set(BRIEF | {"System prompt": "Be brief."})
    chat.ask("What is the capital of France?")
    expect(chat.answer).to_contain_text("Paris")
    first = chat.copied("Copy reply")
    chat.ask("And of Italy?")
    asked = ["Be brief.", "What is the capital of France?", first, "And of Italy?"]
    assert contents(chat.sent[-1]) == asked

    chat.page.reload()
    expect(chat.replies).to_have_count(2)
    expect(chat.answer).to_contain_text("Rome")
    figures = r"\d m?s to first token[\d.]+ tokens/s[1-9]\d* of \d+ prompt tokens reused"
    expect(chat.reply.get_by_label("Figures")).to_have_text(re.compile(figures))

    chat.button("New chat").click()
    expect(chat.replies).to_have_count(0)
    chat.button("What is the capital of France?").click()
    expect(chat.replies).to_have_count(2)
    chat.page.on("dialog", lambda dialog: dialog.accept())
    chat.button("Delete What is the capital of France?").click()
    chat.page.reload()
    expect(chat.page.get_by_text("Ask anything")).to_be_visible()
    expect(chat.page.get_by_text("France")).to_have_count(0)


def test_stopping_keeps_the_text_and_frees_the_server(visit, smol):
    chat = visit(smol)
    chat.set({"Temperature": "0"})
    chat.add_to_requests(ignore_eos=True)
    chat.send("What is the capital of France?")
    expect(chat.answer).to_contain_text("Paris")
    assert running(smol) == 1
    chat.button("Stop").click()
    expect(chat.reply).to_contain_text(re.compile("Paris.*Stopped", re.DOTALL))
    wait_until(lambda: running(smol) == 0)


def test_a_long_prompt_shows_progress_and_escape_stops_it(visit, smol):
    chat = visit(smol)
    chat.send("0123456789" * 700)
    expect(chat.reply).to_contain_text(re.compile(r"Reading the prompt: [\d,]+ tokens to go"))
    expect(chat.reply.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0\.\d"))
    chat.page.keyboard.press("Escape")
    expect(chat.reply.get_by_label("Figures")).to_have_text("Stopped")
    wait_until(lambda: running(smol) == 0)


def test_an_error_is_shown_and_editing_or_regenerating_replaces_the_turn(visit, tiny):
    chat = visit(tiny)
    chat.set(BRIEF)
    chat.ask("0123456789" * 300)
    expect(chat.reply.get_by_role("alert")).to_contain_text("maximum context length is 2048")
    chat.button("Edit").click()
    chat.page.get_by_label("Edited message").fill("Shorter")
    chat.page.keyboard.press("Enter")
    expect(chat.reply).to_contain_text("Cut off at the token limit")
    chat.button("Regenerate").click()
    chat.wait()
    assert [contents(request) for request in chat.sent[1:]] == [["Shorter"], ["Shorter"]]
    expect(chat.replies).to_have_count(1)
    expect(chat.page.get_by_role("alert")).to_have_count(0)


def test_html_and_script_stay_text_and_no_image_loads(visit, tiny):
    chat = visit(tiny)
    chat.add_to_requests(structured_outputs={"choice": [MARKUP]})
    chat.ask(MARKUP)
    for line in MARKUP.split("\n\n")[:2]:
        expect(chat.answer).to_contain_text(line)
    expect(chat.page.get_by_role("article", name="You")).to_have_text(MARKUP)
    expect(chat.page.locator("article, #conversations").locator("script, b, i, img")).to_have_count(
        0
    )
    expect(chat.answer.locator("a")).to_have_text(["Image: photo"])
    expect(chat.answer.locator("strong, td")).to_have_text(["strong", "1", "2"])
    assert chat.copied("Copy code") == "<i>if a < b && c</i>"
    assert chat.page.title() == "Stoker"


def test_reasoning_is_folded_and_a_broken_stream_says_so(visit, tiny):
    deltas = [{"reasoning_content": "Let me <think>."}, {"content": "Four"}]
    stream = "".join(f"data: {json.dumps({'choices': [{'delta': each}]})}\n\n" for each in deltas)
    chat = visit(tiny)
    chat.page.route(
        "**/v1/chat/completions", lambda route: route.fulfill(body=f": wait\n\n{stream}")
    )
    chat.set({"Reasoning budget": "0"})
    chat.ask("2 + 2?")
    assert chat.sent[-1]["thinking_budget"] == 0
    expect(chat.answer).to_have_text("Four")
    expect(chat.reply.get_by_role("alert")).to_contain_text("ended before the reply did")
    expect(chat.reply.get_by_text("Let me <think>.")).to_be_hidden()
    chat.reply.get_by_text("Reasoning").press("Enter")
    expect(chat.reply.get_by_text("Let me <think>.")).to_be_visible()


def test_a_schema_is_checked_and_obeyed_and_copied_code_makes_the_same_request(visit, tiny):
    chat = visit(tiny)
    chat.set({"JSON schema": "{nope"})
    chat.send('It\'s $HOME, \\n `id`\n"é" 🙂')
    expect(chat.page.get_by_role("alert")).to_contain_text("JSON schema:")
    assert chat.sent == []
    chat.page.keyboard.press("Escape")
    chat.set({"JSON schema": '{"const": {"ok": true, "why": null}}', "Top k": "3"})
    chat.box.press("Enter")
    chat.wait()
    assert json.loads(chat.copied("Copy code")) == {"ok": True, "why": None}

    def run(*command):
        environment = clean_environment(no_proxy="*", NO_PROXY="*")
        return subprocess.run(command, capture_output=True, check=True, env=environment).stdout

    chat.button("Settings").click()
    command = chat.copied("Copy as curl")
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert json.loads(shlex.split(command)[-1]) | streaming == chat.sent[0]
    reply = json.loads(run("sh", "-c", command))
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"ok": True, "why": None}
    printed = run(sys.executable, "-c", chat.copied("Copy as Python"))
    assert json.loads(printed) == {"ok": True, "why": None}


def test_it_asks_for_the_key_until_it_is_right(visit, tiny_folder, tmp_path):
    with Server(tmp_path, tiny_folder, "--api-key", "the-right-key") as server:
        chat = visit(server)
        dialog, key = chat.page.get_by_role("dialog"), chat.page.get_by_label("API key")
        expect(dialog).to_be_visible()
        expect(dialog.get_by_role("alert")).to_have_count(0)
        key.fill("a-wrong-key")
        key.press("Enter")
        expect(dialog.get_by_role("alert")).to_have_text("The server refused that key.")
        key.fill(" the-right-key ")
        key.press("Enter")
        expect(chat.page.get_by_label("Model", exact=True)).to_have_value("tiny")
        chat.page.reload()
        chat.set(BRIEF)
        chat.ask("Hello")
        expect(chat.reply).to_contain_text("tokens/s")
        chat.button("Settings").click()
        command = chat.copied("Copy as curl")
        assert "Bearer $STOKER_API_KEY" in command
        assert "the-right-key" not in command + chat.page.evaluate("JSON.stringify(localStorage)")
        chat.page.close()


def test_the_api_page_works_with_a_key_under_a_proxys_path(browser, tiny_folder, tmp_path):
    flags = ("--models-dir", tiny_folder.parent, "--api-key", "right", "--root-path", "team/llm/")
    with Server(tmp_path, *flags) as server, browser.new_page() as page:
        asked, keys = [], iter(["wrong", "right"])
        page.on("request", lambda request: asked.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept(next(keys)))
        page.goto(f"{server.url}/team/llm/docs/")
        page.get_by_text("List Models").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"tiny"')

        page.goto(f"{server.url}/team/llm")
        expect(page.get_by_label("Model", exact=True)).to_have_value("tiny")
    assert [url for url in asked if not url.startswith(f"{server.url}/team/llm")] == []


def test_the_live_view_follows_the_server_and_both_views_fit_a_phone(visit, tiny):
    def fits():
        parts = "document.querySelectorAll('html, #scroller, #live')"
        return chat.page.evaluate(f"[...{parts}].every((e) => e.scrollWidth <= e.clientWidth)")

    chat = visit(tiny, viewport={"width": 360, "height": 640}, color_scheme="dark")
    chat.add_to_requests(structured_outputs={"choice": [f"{'wide' * 30}\n```\n{'wide' * 30}\n```"]})
    chat.ask("wide" * 30)
    assert fits()
    chat.button("Menu").click()
    chat.page.get_by_role("link", name="Server").click()
    expect(chat.page.get_by_role("region", name="tiny")).to_contain_text("Ready")
    tiny.ask("/v1/completions", prompt="Once", max_tokens=5)
    generated = tiny.http.get("/").json()["models"][0]["tokens_generated"]
    throughput = chat.page.get_by_role("region", name="Throughput")
    expect(throughput).to_contain_text(f"{generated:,} so far")
    assert fits()

    chat.check_accessibility()
    chat.page.context.set_offline(True)
    expect(chat.page.get_by_role("alert")).to_contain_text("The server does not answer")
    chat.page.context.set_offline(False)
    expect(chat.page.get_by_role("alert")).to_have_count(0)
