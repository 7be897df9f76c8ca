"""One Chromium for the tests of this folder. Its event loop rules out `asyncio.run` in their own thread."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import unavailable

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="package")
def browser(history):
    """Comes after `history`, which cannot be built while Playwright's event loop runs in this thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("Chromium is not on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test if a script errs, breaks the content policy, or opens a dialog."""
    context, trouble = browser.new_context(), []
    context.set_default_timeout(120_000)
    opened = context.new_page()
    opened.on("pageerror", trouble.append)
    opened.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda message: "Content Security" in message.text and trouble.append(message.text))
    yield opened
    context.close()
    assert trouble == []
