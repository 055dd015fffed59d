import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.browser.portal import FOUND_THE_LAB, Portal

IS_DARK = "matchMedia('(prefers-color-scheme: dark)').matches"
KINDS_OF_ELEMENT = "[...document.body.querySelectorAll('*')].map(e => `${e.tagName} ${e.getAttribute('class')}`)"

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """A page in Chromium: the system's, or else one that Playwright downloads. Any error in its console fails."""
    installed = next(filter(None, map(shutil.which, ("chromium-headless-shell", "chromium", "google-chrome"))), None)
    with sync_playwright() as playwright:
        if not installed:
            command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
            if subprocess.run(command, capture_output=True).returncode:
                pytest.skip("Chromium is not installed, and Playwright could not download it.")
        browser = playwright.chromium.launch(executable_path=installed, env=os.environ | {"no_proxy": "*"})
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        yield page
        browser.close()
    assert errors == []


@pytest.fixture
def check_accessibility(page):
    """axe takes seconds, so it runs again on a page only if that has elements of a new kind, or another look."""
    checked = defaultdict(set)

    def check():
        look = re.sub(r"\d+|\?.*", "", page.url), page.viewport_size["width"], page.evaluate(IS_DARK)
        if not (kinds := set(page.evaluate(KINDS_OF_ELEMENT))) <= checked[look]:
            results = Axe().run(page)
            assert results.violations_count == 0, f"{page.url}\n{results.generate_report()}"
            checked[look] |= kinds
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} scrolls sideways"

    return check


@pytest.fixture
def open_portal(machine, page, check_accessibility, request):
    """Starts the installation with some more settings."""

    def start(**environment):
        machine.environment |= {"PYTHONPATH": str(request.config.rootpath), **environment}
        machine.start().python(FOUND_THE_LAB)
        return Portal(machine, page, check_accessibility)

    return start
