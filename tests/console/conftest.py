import re

import pytest

from tests.support.browser import WIDTHS, chromium
from tests.support.machine import find_program, require

_FAULT = re.compile("Content Security Policy|returned no matches|htmx:(oob|swap|target)")


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright runs, its thread can start no other event loop."""
    require(None if find_program("chromium") else "chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def width():
    return "desktop"


@pytest.fixture
def page(browser, width):
    """A test fails if a script does, or if the page asks for anything that its own policy refuses."""
    context, faults = browser.new_context(viewport=WIDTHS[width]), []
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda message: _FAULT.search(message.text) and faults.append(message.text))
    yield page
    context.close()
    assert not faults
