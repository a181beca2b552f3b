"""Real headless Chromium, and sites to point it at."""

import asyncio
import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from evorl.web.site import serving

LAPTOP = {"width": 1366, "height": 768}
PATIENCE_MS = 120_000
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a tab. A script error, or a request to anywhere else, fails the test."""
    context, problems = browser.new_context(viewport=LAPTOP), []
    context.set_default_timeout(PATIENCE_MS)

    def open_tab(url):
        page, site = context.new_page(), "/".join(url.split("/")[:3])
        page.on("pageerror", problems.append)
        page.on("request", lambda it: it.url.startswith((site, "data:")) or problems.append(it.url))
        page.goto(url)
        return page

    yield open_tab
    context.close()
    assert not problems


@contextmanager
def served(site, address):
    """On a thread of its own."""
    is_up, is_over = threading.Event(), threading.Event()

    async def serve():
        async with serving(site, address):
            is_up.set()
            await asyncio.to_thread(is_over.wait)

    (thread := threading.Thread(target=asyncio.run, args=[serve()], daemon=True)).start()
    assert is_up.wait(PATIENCE_MS / 1000)
    try:
        yield address.url
    finally:
        is_over.set()
        thread.join()
