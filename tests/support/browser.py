"""Chromium, and the chat page as a user handles it."""

import os
import shutil

from playwright.sync_api import expect

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # Whatever a page or the browser asks for, nothing leaves the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch_chromium(playwright):
    """The machine's own, or else the one that `playwright install chromium` fetched."""
    installed = next(filter(None, map(shutil.which, _NAMES)), None)
    path = os.environ.get("CHROMIUM") or installed
    return playwright.chromium.launch(executable_path=path, args=_QUIET)


class ChatPage:
    COMPLETIONS = "**/v1/chat/completions"

    def __init__(self, page, url):
        self.page = page
        self.problems = []
        self.sent = []
        self._url = url
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", self._note_message)
        page.on("request", self._note_request)
        page.goto(url)
        self.box = page.get_by_label("Message", exact=True)
        self.replies = page.get_by_role("article", name="Reply")
        self.reply = self.replies.last
        self.answer = self.reply.locator(".markdown")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def set(self, settings):
        self.button("Settings").click()
        for label, value in settings.items():
            self.page.get_by_label(label).fill(value)
        self.page.keyboard.press("Escape")

    def add_to_requests(self, **fields):
        """For what the page has no setting for, such as making the model write a given text."""
        self.page.route(
            self.COMPLETIONS,
            lambda route: route.continue_(post_data=route.request.post_data_json | fields),
        )

    def send(self, text):
        expect(self.page.get_by_label("Model", exact=True)).not_to_have_value("")
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        self.send(text)
        self.wait()

    def wait(self):
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def copied(self, button):
        self.page.evaluate("navigator.clipboard.writeText('')")
        self.button(button).last.click()
        return self.page.evaluate("navigator.clipboard.readText()")

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.problems.append(message.text)

    def _note_request(self, request):
        if not request.url.startswith(f"{self._url}/"):
            self.problems.append(f"asked for {request.url}")
        if request.method == "POST":
            self.sent.append(request.post_data_json)
