"""The status page in headless Chromium. PLIMSOLL_TEST_SHOTS names a folder for screenshots."""

import base64
import os
import shutil
import signal
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from support.clients import await_idle, status_of
from support.cluster import API_KEY, wait_for
from support.reciter import SPEECHES

pytest_plugins = ["support.api_fixtures"]

CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",  # Which root, and so a container, cannot have.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def __getitem__(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="node.textContent"):
        """In one call, so that no redraw comes between finding a node and reading it."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.driver.execute_script(script, selector)

    def await_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.each(selector)))

    def ask(self, prompt, *, raw):
        if self["#raw"].is_selected() != raw:
            self["#raw"].click()
        self["#prompt"].clear()
        self["#prompt"].send_keys(prompt, Keys.ENTER)

    def emulate(self, width, scheme):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)

    def shoot(self, name):
        if folder := os.environ.get("PLIMSOLL_TEST_SHOTS"):
            size = self.driver.execute_cdp_cmd("Page.getLayoutMetrics", {})["cssContentSize"]
            whole = {"captureBeyondViewport": True, "clip": size | {"scale": 1}}
            shot = self.driver.execute_cdp_cmd("Page.captureScreenshot", whole)
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(shot["data"]))


@pytest.fixture(scope="module")
def browser():
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield Page(driver)


@pytest.fixture(scope="module")
def page(browser, rig):
    """Signed in as a user would, after one wrong try."""
    browser.emulate(1200, "light")
    browser.driver.get(f"http://{rig.http}/")
    wait_for(browser["#key"].is_displayed)
    browser["#key"].send_keys("wrong ☀", Keys.ENTER)
    browser.await_text("#key-problem", "does not take that key")
    assert not browser["main"].is_displayed()
    browser.shoot("sign-in")
    browser["#key"].send_keys(f"{API_KEY} ", Keys.ENTER)
    browser.await_text("#state", "Serving")
    return browser


def test_a_reload_keeps_the_key_and_only_the_server_is_asked(page, rig):
    page.driver.refresh()
    page.await_text("#state", "Serving")
    fetched = page.driver.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"] for entry in fetched} == {f"http://{rig.http}/status"}
    complaints = [entry["message"] for entry in page.driver.get_log("browser")]
    assert [message for message in complaints if "401" not in message] == []


def test_the_split_and_the_memory_are_the_plan(page, rig):
    plan = status_of(rig).plan
    assert page.each("#stages h3") == ["Layers 0–0", "Layers 1–1"]
    share = "node.getBoundingClientRect().width / node.parentNode.getBoundingClientRect().width"
    expected = [device.kv_bytes / device.free_bytes for device in plan.devices]
    assert page.each(".bar .kv", share) == pytest.approx(expected, abs=0.002)


def test_a_long_answer_shows_speed_and_can_be_stopped(page, rig):
    page.ask("*", raw=True)
    page.await_text("#answer", "and on and on")
    # The number lasts for a second, but the curve keeps its peak.
    wait_for(lambda: page.each("#speed-line", "node.getBBox().height > 0")[0])
    page.await_text(".doing", "ms a step")
    page.await_text("#outcome", "1,024 tokens, which is the limit")

    # In one script, so that the answer cannot end first.
    page.driver.execute_script(
        "for (const id of ['send', 'stop']) document.getElementById(id).click()"
    )
    page.await_text("#outcome", "Stopped.")
    await_idle(rig)


def test_a_refusal_is_shown(page):
    page.driver.execute_script("document.getElementById('prompt').value = '?! '.repeat(50000)")
    page["#send"].click()
    page.await_text("#outcome .bad", "the context of 32768 tokens")


def test_reasoning_is_set_apart(page):
    page.ask("Hello", raw=False)
    page.await_text("#outcome", "tokens/s")
    assert page.each("#reasoning") == ["Hmm."]
    assert page.each("#answer")[0].startswith("Plain")


def test_markup_in_an_answer_stays_text(page):
    page.ask("^", raw=True)
    page.await_text("#outcome", "tokens/s")
    assert page.each("#answer") == ["".join(SPEECHES["^"])]
    assert page.each("#answer *") == []


def test_markup_in_a_host_name_stays_text(page, rig):
    host = rig.add_markup_host()
    page.await_text("#hosts h3", host)
    page.await_text("#events", host.partition("\x1b")[0])
    assert page.each("img") == []


def test_the_policy_forbids_markup_and_other_styles(page):
    attempt = "try { document.body.innerHTML += '' } catch (error) { return error.name }"
    assert page.driver.execute_script(attempt) == "TypeError"
    page.driver.execute_script("document.body.setAttribute('style', 'display: none')")
    assert page["main"].is_displayed()


def test_a_lost_worker_is_an_event(page, rig):
    rig.workers[0].signal_group(signal.SIGKILL)
    page.await_text("#events .bad", "")
    page.await_text("#recoveries", "1")


def test_it_fits_a_phone_and_follows_the_colour_scheme(page):
    backgrounds = set()
    for name, width in (("desktop", 1200), ("phone", 360)):
        for scheme in ("light", "dark"):
            page.emulate(width, scheme)
            assert page.each("html", "node.scrollWidth <= node.clientWidth") == [True]
            backgrounds.add(page["body"].value_of_css_property("background-color"))
            page.shoot(f"{name}-{scheme}")
    assert len(backgrounds) == 2


def test_a_lost_coordinator_is_said(page, rig):
    rig.coordinator.signal_group(signal.SIGKILL)
    page.await_text("#state", "No answer")
    page.shoot("no-answer")
