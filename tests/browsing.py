"""A real browser, and what the tests of the pages do with it."""

import base64
import contextlib
import io
import os
import subprocess

import numpy as np
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

from builders import program

PAPERS = {"A4": (8.27, 11.69), "Letter": (8.5, 11)}


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless", "disable-gpu", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield Browser(driver)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, size=(1280, 800), theme="light"):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.command("Emulation.setDeviceMetricsOverride", **metrics)
        self.command("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        self.driver.get("about:blank")
        self.driver.get(path.as_uri())
        self.settle()

    def settle(self, title=None):
        """Wait until the page, or the one with this title, is ready for use."""
        busy = "return document.readyState !== 'complete' || !!document.querySelector('[aria-busy=true]')"
        self.wait(lambda: title in (None, self.driver.title) and not self.run(busy))

    def wait(self, condition):
        WebDriverWait(self.driver, 60, poll_frequency=0.05).until(lambda _: condition())

    def command(self, name, **parameters):
        return self.driver.execute_cdp_cmd(name, parameters)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.find(selector).text

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText.trim())", selector)

    def rows(self, table):
        """The text of each cell in a table's body, by row."""
        script = "return [...document.querySelectorAll(arguments[0])].map(r => [...r.cells].map(c => c.innerText))"
        return self.run(script, f"{table} tbody tr")

    def click(self, selector):
        self.find(selector).click()

    def actions(self):
        return webdriver.ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def wheel(self, selector, notches):
        actions = self.actions()
        for _ in range(abs(notches)):
            actions.scroll_from_origin(ScrollOrigin.from_element(self.find(selector)), 0, 100 * int(np.sign(notches)))
        actions.perform()

    def click_at(self, selector, right=0, down=0):
        """Click so many pixels from the element's middle."""
        self.actions().move_to_element_with_offset(self.find(selector), right, down).click().perform()

    def pixels(self, selector):
        url = self.run("return document.querySelector(arguments[0]).toDataURL()", selector)
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)

    def places(self, selector, colour):
        """The row and column of each pixel of a canvas that has about this colour."""
        return np.argwhere(np.abs(self.pixels(selector) - colour).max(axis=2) < 50)

    def count(self, selector, colour):
        return len(self.places(selector, colour))

    def box(self, selector, colour):
        """The top left corner and the size of what has this colour on a canvas."""
        places = self.places(selector, colour)
        return places.min(axis=0), np.ptp(places, axis=0)

    def print(self, folder, paper="A4"):
        """The text of each printed page, and the sizes of the printed pictures."""
        width, height = PAPERS[paper]
        pdf = folder / f"{paper}.pdf"
        pdf.write_bytes(base64.b64decode(self.command("Page.printToPDF", paperWidth=width, paperHeight=height)["data"]))
        text = subprocess.check_output([program("pdftotext"), "-layout", pdf, "-"], encoding="utf-8")
        images = subprocess.check_output([program("pdfimages"), "-list", pdf], encoding="utf-8").splitlines()[2:]
        return text.split("\f")[:-1], [tuple(map(int, line.split()[3:5])) for line in images if " jpeg " in line]

    def download_marks(self, folder):
        self.command("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
        self.click("#download")
        self.wait((folder / "review.csv").exists)
        return folder / "review.csv"

    def is_wider_than_the_window(self):
        return self.run("return document.documentElement.scrollWidth > document.documentElement.clientWidth")

    def errors(self):
        return self.driver.get_log("browser")
