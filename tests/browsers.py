"""Debian's Chromium, driven by Playwright, and able to reach only this machine's loopback."""

import contextlib
import os

from playwright.sync_api import expect, sync_playwright
from servers import cannot_run

CHROMIUM = "/usr/bin/chromium"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    if not os.path.exists(CHROMIUM):
        cannot_run("Chromium is not installed: apt-get install chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def launch(page, status="ok"):
    """Submits the form of a tool or of code, and waits for the call to end."""
    page.locator("#start").click()
    expect(page.locator("#start")).to_be_visible()
    expect(page.locator("#state")).to_have_text(status)


def shown(page, title):
    """A part of the result."""
    return page.locator(f"#output section:has(> h3:text-is('{title}')) > pre")
