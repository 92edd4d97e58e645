"""What the HTML pages cost to write, to keep and to open."""

import os
import shutil
from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.inputs import SLICES, Inputs
from benchmarks.timing import Row, warm_seconds
from monai_lesionseg import Segmenter
from monai_lesionseg.reports.case_page import case_page
from monai_lesionseg.reports.display import THUMBNAIL
from monai_lesionseg.reports.summary import summary_files

CASES = 5000

_MS_UNTIL_READY = """
    const done = arguments[0];
    const check = () => document.querySelector("[aria-busy=true]") ? setTimeout(check) : done(performance.now());
    check();
"""
_MS_TO_SORT = """
    const start = performance.now();
    document.querySelector("[data-sort='0']").click();
    document.body.offsetHeight;  // Reading it makes the browser lay the page out.
    return performance.now() - start;
"""


def pages(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """A scan's page and a large cohort's index, in headless Chromium"""
    from selenium import webdriver

    segmenter, folder = Segmenter(), inputs.folder / "pages"
    result, model = segmenter(inputs.scan()), segmenter.model
    page = result.save(folder / "scan") / "report.html"
    arguments = "scan", result.scan, result.axial_mask, result.report, model.labels, model.window
    written = warm_seconds(lambda _: case_page(*arguments, result.maps.get("lobes")), repeats)

    rows = []
    for number, ratio in enumerate(np.random.default_rng(0).beta(1, 4, CASES).tolist()):
        (folder / str(number)).mkdir()
        shutil.copy(page.with_name(THUMBNAIL), folder / str(number))
        about = {"case": str(number), "input": f"{number}.nii.gz", "status": "ok", "message": ""}
        rows.append(about | result.report | {"infection_ratio": ratio})
    index = folder / "index.html"
    listed = warm_seconds(lambda _: index.write_bytes(summary_files(rows, [], folder)["index.html"]), repeats)

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    for flag in ["headless", "disable-background-networking", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver") or "chromedriver")) as browser:
        for name, path, seconds in (f"{SLICES} slices", page, written), (f"Index of {CASES:,}", index, listed):
            opened = []
            for _ in range(repeats):
                browser.get(path.as_uri())
                opened.append(browser.execute_async_script(_MS_UNTIL_READY))
            sorts = [browser.execute_script(_MS_TO_SORT) for _ in range(repeats) if path == index]
            yield {
                "Page": name,
                "Size": f"{path.stat().st_size / 1e6:.1f} MB",
                "Written in": f"{seconds:.2f} s",
                "Opens in": f"{median(opened) / 1000:.1f} s",
                "Sorts in": f"{median(sorts):.0f} ms" if sorts else "",
            }
