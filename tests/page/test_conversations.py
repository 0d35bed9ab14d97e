"""Nothing that was typed or answered is lost."""

import json
import re
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from playwright.sync_api import expect

from tests.support.server import wait_until

RELEASED_STORAGE = Path(__file__).parents[1] / "fixtures/page/local-storage-v1.json"
"""All of the local storage, after three conversations on the page of commit 147a05c."""
TOO_LONG = "0123456789" * 300
TITLE = '../<b>Grüße</b> "*a*" \u202egpj.exe'
PUT_CLOCK_BACK = "() => { const { now } = Date; Date.now = () => now() - 3_600_000; }"
SEND_AND_DELETE = """async () => {
  document.getElementById("composer").requestSubmit();
  await null;
  [...document.querySelectorAll("[title='Delete message']")].at(-1).click();
}"""
STALL_DATABASE = """{
  // The first opening neither succeeds nor fails until the test says. The page has no patience.
  const { prototype } = IDBOpenDBRequest;
  prototype.addEventListener = function (type, listener) {
    if (type === "error") window.failToOpen = () => {
      delete prototype.addEventListener;
      Object.defineProperty(this, "error", { value: new DOMException("", "UnknownError") });
      listener();
    };
  };
  const wait = setTimeout;
  window.setTimeout = (action, ms, ...rest) => wait(action, ms === 5000 ? 0 : ms, ...rest);
}"""


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_two_tabs_keep_both_exchanges_and_each_others_settings(visit, tiny):
    first = visit(tiny)
    first.set({"System prompt": "Be brief."})
    first.start("Count", "One two three", until="One")

    second = first.another_tab()
    second.open("Count")
    second.shows("Count", "One")
    expect(second.reply).to_have_attribute("aria-busy", "true")
    second.set({"Temperature": "0"})
    first.box.fill("Spell")
    expect(second.box).to_have_value("Spell")
    second.ask("Spell", "A B C")
    expect(first.box).to_have_value("")
    assert contents(second.sent[0]) == ["Be brief.", "Count", "One", "Spell"]
    first.release()
    for tab in (first, second):
        tab.shows("Count", "One two three", "Spell", "A B C")

    second.box.fill("Typed in the second")
    expect(first.box).to_have_value("Typed in the second")
    first.box.fill("Typed in the first")
    first.set({"Top k": "3"})
    expect(second.page.get_by_label("Top k")).to_have_value("3")
    expect(second.box).to_have_value("Typed in the second")
    second.reload()
    second.shows("Count", "One two three", "Spell", "A B C")
    expect(second.box).to_have_value("Typed in the first\n\nTyped in the second")
    expect(first.box).to_have_value("Typed in the first\n\nTyped in the second")
    first.box.fill("Mine")
    expect(second.box).to_have_value("Mine")
    second.box.fill("Theirs")
    # Only the first tab can save this file. It arrives there after "Theirs".
    second.page.evaluate("() => { IDBObjectStore.prototype.put = () => {}; }")
    second.page.evaluate("rig.paste({ 'notes.txt': 'Attached' })")
    expect(first.button("Remove notes.txt")).to_be_visible()
    first.box.press("!")
    expect(second.box).to_have_value("Theirs\n\nMine!")
    assert "Attached" in first.stored_text()
    first.page.evaluate(PUT_CLOCK_BACK)
    first.button("Remove notes.txt").click()
    wait_until(lambda: "Attached" not in first.stored_text())

    second.button("Settings").click()
    second.double_click("Reset")
    expect(first.page.get_by_label("System prompt")).to_have_value("")
    second.page.get_by_label("Temperature").fill("1")
    second.button("Undo reset").click()
    for label, value in {"System prompt": "Be brief.", "Temperature": "1", "Top k": "3"}.items():
        expect(first.page.get_by_label(label)).to_have_value(value)
    second.page.keyboard.press("Escape")

    first.start("Again", "One two three", until="One")
    second.delete("Count")
    first.shows()
    expect(first.button("Stop")).to_be_hidden()
    assert first.stored_text().count("One") == 0


def test_replies_and_drafts_stay_with_their_conversations(visit, tiny):
    chat = visit(tiny)
    chat.start("Count", "One two three", until="One")
    chat.box.fill("A draft")
    chat.button("New chat").click()
    expect(chat.box).to_have_value("")
    expect(chat.page.get_by_label("Being answered")).to_have_count(1)
    chat.ask("Spell", "A B C")
    chat.release()
    expect(chat.page.get_by_label("Being answered")).to_have_count(0)
    chat.button("New chat").click()
    chat.box.fill("Never sent")
    chat.open("Count")
    chat.shows("Count", "One two three")
    expect(chat.reply).not_to_contain_text("Stopped")
    expect(chat.box).to_have_value("A draft")

    chat.start("Go on", "Four five six", until="Four")
    chat.box.fill("Typed a moment before")
    chat.reload()
    chat.shows("Count", "One two three", "Go on", "Four")
    expect(chat.box).to_have_value("Typed a moment before")
    expect(chat.reply).to_contain_text("Interrupted")
    chat.dictate(" five")
    chat.button("Continue").click()
    chat.shows("Count", "One two three", "Go on", "Four five")
    assert (contents(chat.sent[0])[-1], chat.sent[0]["continue_final_message"]) == ("Four", True)
    chat.open("Draft: Never sent")
    expect(chat.box).to_have_value("Never sent")

    for number in range(4):
        chat.button("New chat").click()
        chat.start(f"Busy {number}", "One two", until="One")
    chat.button("New chat").click()
    chat.send("Fifth")
    expect(chat.reply.get_by_role("progressbar")).to_be_visible()
    assert contents(chat.sent[-1]) == ["Busy 3"]
    chat.release()
    chat.shows("Fifth", "One two")

    # A tab that dies has no last word.
    doomed = chat.another_tab()
    doomed.start("Last words", "One two three", until="One")
    chat.open("Last words")
    chat.shows("Last words", "One")
    doomed.page.evaluate("() => { BroadcastChannel.prototype.postMessage = () => {}; }")
    expect(chat.reply).to_contain_text("Interrupted")
    expect(chat.button("Continue")).to_be_visible()


def test_edits_and_regenerations_are_branches_and_a_deletion_can_be_undone(visit, tiny):
    chat = visit(tiny)
    chat.ask("First", "One")
    chat.ask("Second", "Two")
    chat.page.evaluate("() => { rig.isServerDown = true; }")
    chat.button("Regenerate").first.click()
    expect(chat.reply.get_by_role("alert")).to_contain_text("The server does not answer")
    chat.page.evaluate("() => { rig.isServerDown = false; }")
    chat.dictate("Uno")
    chat.button("Regenerate").click()
    chat.shows("First", "Uno")
    expect(chat.page.get_by_label("Branches")).to_have_text("2 of 2")

    chat.button("Edit").click()
    chat.page.get_by_label("Edited message").fill("Premier")
    chat.reload()
    chat.dictate("Un")
    expect(chat.picker).to_have_value("tiny")
    chat.page.get_by_label("Edited message").press("Enter")
    chat.shows("Premier", "Un")
    assert contents(chat.sent[0]) == ["Premier"]
    chat.button("Previous branch").click()
    chat.shows("First", "Uno")
    expect(chat.button("Previous branch").first).to_be_focused()
    chat.button("Previous branch").last.click()
    chat.shows("First", "One", "Second", "Two")
    chat.check_accessibility()

    chat.button("Delete message").last.click()
    chat.shows("First", "One", "Two")
    chat.button("Undo").click()
    chat.shows("First", "One", "Second", "Two")
    chat.button("Delete reply").last.click()
    chat.dictate("Deux")
    chat.button("Send again").click()
    chat.shows("First", "One", "Second", "Deux")
    assert "Two" not in chat.stored_text()


def test_a_conversation_goes_on_past_the_context_and_past_a_message_too_long(visit, tiny):
    chat = visit(tiny)
    chat.set({"System prompt": TOO_LONG})
    chat.ask("Hello", "Never")
    expect(chat.reply.get_by_role("alert")).to_contain_text("maximum context length is 2048")
    chat.set({"System prompt": ""})
    chat.ask("Again", "Hi")
    chat.ask(TOO_LONG, "Never")
    expect(chat.reply.get_by_role("alert")).to_contain_text("maximum context length is 2048")
    chat.ask("And now?", "Fine")
    assert contents(chat.sent[-1]) == ["Hello", "Again", "Hi", "And now?"]
    chat.button("Edit").nth(2).click()
    chat.page.get_by_label("Edited message").fill("Shorter")
    chat.button("Remove that message").click()
    chat.shows("Hello", "", "Again", "Hi", "And now?", "Fine")
    assert "Shorter" not in chat.stored_text()

    chat.ask(TOO_LONG[:1200], "Long")
    expect(chat.reply).not_to_contain_text("left out")
    chat.ask(TOO_LONG[:1200], "Longer")
    expect(chat.answer).to_have_text("Longer")
    expect(chat.reply).to_contain_text("The first 7 messages were left out")
    expect(chat.reply).not_to_contain_text("No effect")
    expect(chat.replies).to_have_count(5)

    # Deleted before the server refuses it, it leaves the message before it blameless.
    chat.box.fill(TOO_LONG)
    chat.page.evaluate(SEND_AND_DELETE)
    expect(chat.reply.get_by_role("alert")).to_contain_text("maximum context length is 2048")
    expect(chat.button("Remove that message")).to_have_count(0)


def test_a_full_storage_is_told_until_there_is_room_and_all_can_be_exported(visit, tiny):
    chat = visit(tiny)
    chat.ask("Before", "Room")
    assert "Room" in chat.stored_text()
    chat.fill_storage()
    words = " ".join(f"{number * 7919 % 100_003:x}" for number in range(60_000))
    chat.page.evaluate("(text) => rig.paste({ 'notes.txt': text })", words)
    expect(chat.button("Remove notes.txt")).to_be_visible()
    warning = chat.page.get_by_role("alert").filter(has_text="storage is full")
    expect(warning).to_be_visible()

    chat.button("New chat").click()
    chat.ask("After", "Still works")
    _, text = chat.downloaded(warning.get_by_role("button", name="Export all"))
    after, before = json.loads(text)["conversations"]
    assert (contents(after), contents(before)) == (["After", "Still works"], ["Before", "Room"])
    assert before["draft"]["attachments"][0]["data"] == words

    chat.free_storage()
    expect(warning).to_have_count(0)
    stored = chat.stored_text()
    assert "Still works" in stored
    assert words in stored

    chat.box.fill("A draft")
    chat.stored_text()
    chat.page.add_init_script(STALL_DATABASE)
    chat.reload()
    notices = chat.page.locator("#notices")
    expect(notices).to_contain_text("has not opened yet")
    chat.page.evaluate("failToOpen()")
    expect(notices).to_contain_text("full or turned off")
    chat.box.fill("Typed meanwhile")
    chat.open("After")
    expect(chat.box).to_have_value("A draft")
    expect(notices).to_have_text("")
    chat.stored_text()
    chat.page.evaluate("void indexedDB.deleteDatabase('stoker')")
    expect(notices).to_contain_text("erased")


def test_what_the_first_release_stored_opens_whole(visit, tiny):
    stored = json.loads(RELEASED_STORAGE.read_text())
    old = [json.loads(text) for key, text in stored.items() if ":conversation:" in key]
    old.sort(key=lambda each: -each["updated"])
    damaged = {"stoker:v1:conversation:cut": '{"id": "cut", "messages": [{"role": "us'}
    chat = visit(tiny)
    expect(chat.picker).to_have_value("tiny")
    chat.page.evaluate("(all) => Object.assign(localStorage, all)", stored | damaged)
    chat.page.evaluate("sessionStorage.clear()")
    chat.reload()

    expect(chat.page.get_by_label("System prompt")).to_have_value("Be brief.\nSay “so”.")
    expect(chat.page.get_by_role("status").first).to_contain_text("no longer served, so tiny is")
    _, text = chat.downloaded(chat.button("Export all"))
    for was, now in zip(old, json.loads(text)["conversations"], strict=True):
        assert now["updated"] == was["updated"]
        for before, after in zip(was["messages"], now["messages"], strict=True):
            assert {k: v for k, v in before.items() if v is not None}.items() <= after.items()
    chat.open("What is the capital of France?")
    chat.shows(*contents(old[-1]))
    expect(chat.reply.get_by_label("Figures")).to_contain_text("SmolLM2-135M-InstructStopped")

    # A tab that still has the old page saves a longer conversation.
    chat.stored_text()
    more = [{"role": "user", "content": "More"}, {"role": "assistant", "content": "Yes"}]
    longer = old[-1] | {"messages": old[-1]["messages"] + more, "updated": old[0]["updated"] + 1}
    entry = {f"stoker:v1:conversation:{longer['id']}": json.dumps(longer)}
    chat.page.evaluate("(all) => Object.assign(localStorage, all)", entry)
    chat.reload()
    chat.shows(*contents(longer))
    expect(chat.page.get_by_label("Branches")).to_have_count(0)
    chat.stored_text()
    assert chat.page.evaluate("({ ...localStorage })") == damaged | {"stoker:v1:model": '"tiny"'}


def test_conversations_are_renamed_found_exported_and_imported(visit, tiny):
    chat = visit(tiny)
    chat.ask("Other", "Thing")
    chat.button("New chat").click()
    chat.ask("<i>Hi</i>\n```\n# Not a heading", "Crème brûlée <img src=x>")
    chat.dictate("Flan")
    chat.button("Regenerate").click()
    chat.shows("<i>Hi</i>\n```\n# Not a heading", "Flan")

    search = chat.page.get_by_label("Search conversations")
    search.fill("(.*")
    expect(chat.page.get_by_text("No conversation has those words")).to_be_visible()
    search.fill("BRULEE creme")
    expect(chat.titles).to_have_text([re.compile("Not a heading.*Crème brûlée")])
    chat.titles.click()
    expect(chat.answer).to_contain_text("Crème")
    search.fill("")
    chat.button("Edit").click()
    chat.page.get_by_label("Edited message").fill("Unfinished")

    chat.page.get_by_label("Options for <i>").click()
    chat.page.get_by_label("Name").fill(TITLE)
    chat.check_accessibility()
    chat.page.keyboard.press("Enter")
    expect(chat.titles).to_have_text([TITLE, "Other"])
    chat.button(f"Options for {TITLE}").click()
    name, markdown = chat.downloaded(chat.button("Export as Markdown"))
    assert name == "b Grüße b a gpj.exe.md"
    document = MarkdownIt().render(markdown)
    assert re.findall(r"<h\d>(.*)</h", document) == [escapeHtml(TITLE), "You", "Reply from tiny"]
    assert "&lt;i&gt;Hi&lt;/i&gt;\n```\n# Not a heading" in document
    assert "Crème brûlée &lt;img src=x&gt;" in document
    _, exported = chat.downloaded(chat.button("Export as JSON"))
    chat.page.keyboard.press("Escape")

    def imports(text, outcome, encoding="utf-8"):
        chat.choose_files("Import", {"<b>.json": text.encode(encoding)})
        expect(chat.page.locator("#notices")).to_contain_text(outcome)

    imports(exported, "Imported 0 conversations. 1 was here already.")
    chat.delete(TITLE)
    imports(exported[:-40], "<b>.json was not imported. It is not JSON, or is cut short")
    imports(exported.replace('"version": 1', '"version": 2'), "Upgrade Stoker")
    remote = {"name": "a", "kind": "picture", "data": f"{tiny.url}/page/icon.svg"}
    imports(json.dumps([{"role": "user", "attachments": [remote]}]), "a damaged attachment")
    imports(exported.replace("\n", "\r\n"), "Imported 1 conversation.", "utf-16")
    expect(chat.titles).to_have_text([TITLE, "Other"])
    expect(chat.answer).to_contain_text("Crème")
    expect(chat.page.get_by_label("Edited message")).to_have_value("Unfinished")
    chat.button("Next branch").click()
    expect(chat.answer).to_have_text("Flan")
    plain = [{"role": "user", "content": "From a program"}, {"role": "assistant", "content": "Ok"}]
    imports(json.dumps({"messages": plain}), "Imported 1 conversation.", "utf-8-sig")
    chat.shows("From a program", "Ok")
    expect(chat.button("Continue")).to_have_count(0)
    for name in ("a.txt", "b.txt"):
        failed = {"parent": None, "role": "assistant", "content": "O", "usage": {"promptTokens": 3}}
        draft = {"attachments": [{"name": name, "kind": "text", "data": name}]}
        imports(json.dumps({"messages": [failed], "draft": draft}), "Imported 1 conversation.")
        expect(chat.button(f"Remove {name}")).to_be_visible()
    expect(chat.button("Continue")).to_be_visible()
    expect(chat.reply).not_to_contain_text("NaN")


def test_any_mix_of_actions_keeps_every_message_within_reach(visit, tiny):
    """Seeded. The records are then merged in another order, as another tab might hear them."""
    chat = visit(tiny)
    script = Path(__file__).with_name("random_actions.js").read_text()
    assert chat.page.evaluate(script, 40) == []
