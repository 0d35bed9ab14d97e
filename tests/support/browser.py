"""Chromium and Firefox, as the machine has them, and cut off from every other host."""

import os
import shutil

QUOTA_KIB = 10 * 1024
"""Of a site's storage. Small enough for a test to fill."""
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.events.testing.asyncClipboard": True,
    "dom.quotaManager.temporaryStorage.fixedLimit": QUOTA_KIB,
    # Starting a process for each page takes longer than most tests.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.keepProcessesAlive.web": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}


def launch_chromium(playwright):
    """The machine's own, or else the one that `playwright install chromium` fetched."""
    path = _find("CHROMIUM", "chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS)


def launch_firefox(playwright):
    """Mozilla's Firefox over WebDriver BiDi, and not Playwright's patched one."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=_find("FIREFOX", "firefox-esr", "firefox"),
        firefox_user_prefs=_FIREFOX_PREFERENCES,
    )


def new_context(browser, **options):
    """A profile of its own, whose pages may read the clipboard."""
    if browser.browser_type.name == "chromium":
        options["permissions"] = ["clipboard-read", "clipboard-write"]
    return browser.new_context(**options)


def _find(variable, *names):
    return os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
