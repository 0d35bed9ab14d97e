"""The chat page as a user handles it."""

from pathlib import Path
from urllib.parse import urljoin

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import QUOTA_KIB
from tests.support.server import wait_until


class ChatPage:
    def __init__(self, page, url, problems=None):
        self.page = page
        self.url = url
        self._is_chromium = page.context.browser.browser_type.name == "chromium"
        self.problems = [] if problems is None else problems
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", self._note_message)
        page.add_init_script(path=Path(__file__).with_suffix(".js"))
        if self._is_chromium:  # Firefox is given its quota at launch.
            quota = {"origin": urljoin(url, "/").rstrip("/"), "quotaSize": QUOTA_KIB * 1024}
            page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", quota)
        page.goto(url)
        expect(page.locator("main")).to_be_visible()
        self.titles = page.locator("#conversations .title")
        self.box = page.get_by_label("Message", exact=True)
        self.picker = page.get_by_label("Model", exact=True)
        self.questions = page.get_by_role("article", name="You")
        self.replies = page.get_by_role("article", name="Reply")
        self.reply = self.replies.last
        self.answer = self.reply.locator(".markdown")

    @property
    def sent(self):
        """The bodies of the chat requests since the page was loaded."""
        return self.page.evaluate("rig.sent")

    def another_tab(self):
        return ChatPage(self.page.context.new_page(), self.url, self.problems)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def double_click(self, name):
        """The second click goes to whatever is there by then. Firefox's driver cannot count."""
        if self._is_chromium:
            self.button(name).dblclick()
            return
        self.button(name).scroll_into_view_if_needed()
        place = self.button(name).bounding_box()
        self.button(name).click()
        self.page.evaluate("(place) => rig.clickAgain(place)", place)

    def go_to(self, view):
        self.page.get_by_role("link", name=view, exact=True).click()

    def reload(self):
        self.collect_problems()
        self.page.reload()
        expect(self.page.locator("main")).to_be_visible()

    def open(self, title):
        self.button(title).click()

    def delete(self, title):
        self.button(f"Options for {title}").click()
        self.page.once("dialog", lambda dialog: dialog.accept())
        self.button("Delete").click()

    def set(self, settings):
        self.button("Settings").click()
        for label, value in settings.items():
            self.page.get_by_label(label).fill(value)
        self.page.keyboard.press("Escape")

    def add_to_requests(self, **fields):
        """For what the page has no setting for. It replaces the last, and lasts until a reload."""
        self.page.evaluate("(fields) => { rig.added = fields; }", fields)

    def dictate(self, reply):
        """Makes the model write this text, whatever it is asked."""
        self.add_to_requests(structured_outputs={"choice": [reply]})

    def hold_after(self, text):
        """The next reply stalls once it holds this text, as if the model were slow."""
        self.page.evaluate("(text) => { rig.holdAfter = text; }", text)

    def release(self, until=None):
        """Lets a stalled reply go on: to its end, or until it holds that text."""
        self.page.evaluate("(until) => rig.held.shift()(until)", until)

    def send(self, text):
        expect(self.picker).not_to_have_value("")
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text, reply=None):
        if reply is not None:
            self.dictate(reply)
        count = self.replies.count()
        self.send(text)
        expect(self.replies.nth(count)).to_have_attribute("aria-busy", "false")

    def start(self, text, reply, until):
        """Leaves the reply stalled."""
        self.dictate(reply)
        self.hold_after(until)
        self.send(text)
        self.page.wait_for_function("() => rig.held.length")
        expect(self.answer).to_contain_text(until)

    def shows(self, *texts):
        expect(self.page.locator(".said > .plain, .markdown")).to_have_text(list(texts))

    def wait(self):
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def copied(self, button):
        self.page.evaluate("navigator.clipboard.writeText('')")
        self.button(button).last.click()
        return wait_until(lambda: self.page.evaluate("navigator.clipboard.readText()"))

    def choose_files(self, button, files):
        given = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
        self.button(button).click()
        self.page.locator(f"#{self.page.evaluate('rig.choosers.pop()')}").set_input_files(given)

    def downloaded(self, button):
        """The file's name and text."""
        if not self._is_chromium:  # Firefox saves the file, but does not tell the driver.
            button.click()
            return wait_until(lambda: self.page.evaluate("rig.downloads.shift()"))
        with self.page.expect_download() as download:
            button.click()
        return download.value.suggested_filename, download.value.path().read_text()

    def stored_text(self):
        """All that the database holds, once the page has saved."""
        return self.page.evaluate("rig.storedText()")

    def fill_storage(self):
        """With a database of its own, under a quota that is really enforced."""
        self.page.evaluate("rig.fillStorage()")

    def free_storage(self):
        self.page.evaluate("void indexedDB.deleteDatabase('filler')")

    def check_accessibility(self):
        """By axe's rules for WCAG 2.2 AA, and its best practices."""
        options = {"resultTypes": ["violations"], "rules": {"target-size": {"enabled": True}}}
        results = Axe().run(self.page, options=options | {"preload": False})
        assert not results.violations_count, results.generate_report()

    def collect_problems(self):
        if not self.page.is_closed():
            self.problems += self.page.evaluate("rig.problems.splice(0)")
            asked = self.page.evaluate(
                "performance.getEntriesByType('resource').map((e) => e.name)"
            )
            self.problems += [f"asked for {url}" for url in asked if not url.startswith(self.url)]
        return self.problems

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.problems.append(message.text)
