import shutil
from pathlib import Path

import pytest
from pages import settled
from playwright.sync_api import sync_playwright

from armloop.launch import compare


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def look(browser):
    """Opens the page of some trials offline. No error, dialog or request may come of it."""
    pages, trouble = [], []

    def look(*trials, width=1200, height=900, **device):
        compare(*trials, html="page.html")
        assert Path("page.html").stat().st_size < 15_000_000
        pages.append(page := browser.new_page(offline=True, viewport={"width": width, "height": height}, **device))
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
        page.goto(Path("page.html").absolute().as_uri())
        settled(page)
        return page

    yield look
    for page in pages:
        page.close()
    assert trouble == []
