"""Headless Chromium, in which any error of a page fails the test."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import PATIENCE

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;"

expect.set_options(timeout=1000 * PATIENCE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module", name="browser")
def browser_fixture():
    with chromium() as browser:
        yield browser


@contextmanager
def visit(browser, url, **how):
    """The page may ask for nothing outside `url`."""
    troubles = []

    def screen(route):
        if route.request.url.startswith(url):
            route.continue_()
        else:
            troubles.append(route.request.url)
            route.abort()

    def listen(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            troubles.append(message.text)

    with browser.new_context(ignore_https_errors=True, **how) as context:
        page = context.new_page()
        page.route("**", screen)
        page.on("console", listen)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog), dialog.dismiss()))
        page.goto(url)
        yield page
    assert not troubles


def sign_in(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")


def lines_of(page, plot):
    """Each named line's points, as the plotting library has them."""
    page.wait_for_selector(f"#{plot}")
    sets = page.evaluate(
        "id => Chart.getChart(id).data.datasets.map(x => [x.label, x.data])", plot
    )
    return {label: points for label, points in sets if label}


def fits_its_window(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def brightness(page, property):
    colour = page.evaluate("name => getComputedStyle(document.body)[name]", property)
    return sum(map(int, colour[4:-1].split(","))) / 3
