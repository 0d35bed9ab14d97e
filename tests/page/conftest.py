import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import ChatPage, launch_chromium

PATIENCE_MS = 120_000


# Not for the session: while Playwright runs, its event loop keeps other tests from starting theirs.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, launch_chromium(playwright) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens a server's page. Any test fails if a page throws, breaks its policy or strays."""
    chats = []

    def open_page(server, **options):
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        context.set_default_timeout(PATIENCE_MS)
        chats.append(ChatPage(context.new_page(), server.url))
        return chats[-1]

    yield open_page
    for chat in chats:
        chat.page.context.close()
    assert [problem for chat in chats for problem in chat.problems] == []
