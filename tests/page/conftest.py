import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import launch_chromium, launch_firefox, new_context
from tests.support.chat_page import ChatPage

PATIENCE_MS = 60_000


# Not for the session: while Playwright runs, its event loop keeps other tests from starting theirs.
@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(
    scope="module", params=[launch_chromium, launch_firefox], ids=["chromium", "firefox"]
)
def browser(playwright, request):
    with request.param(playwright) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a server's page. Any test fails if a page throws, breaks its policy or strays."""
    chats = []

    def open_page(server, path="", **options):
        context = new_context(browser, **options)
        context.set_default_timeout(PATIENCE_MS)
        chats.append(ChatPage(context.new_page(), server.url + path))
        return chats[-1]

    yield open_page
    problems = [problem for chat in chats for problem in chat.collect_problems()]
    for chat in chats:
        chat.page.context.close()
    assert problems == []
