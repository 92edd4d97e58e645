"""The commands in the README and the guides run as they are written, on generated data."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from builders import (
    ROOT,
    TINY,
    ct_slices,
    flags,
    load,
    quick_start,
    settings,
    write_nifti,
    write_pictures,
    write_series,
)
from monai_lesionseg.cli import main
from monai_lesionseg.io.readers import read_image
from own_data import write_own_data
from picture_phantoms import radiograph_phantom

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_REAL_DATA = ("results.md", "speed.md")
RUN_BY_CI = ("scripts/", "source ")
BLOCK = re.compile(r'```(sh|python|json|csv)(?: title="(.*?)")?\n(.*?)```', re.DOTALL)


@pytest.fixture(scope="module")
def placeholders(phantom, scan, dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("placeholders")
    lung = phantom.mask > 0
    lobes = lung * np.where(np.arange(144) < 72, 3, 1).astype(np.uint8)
    masks = {"MASK": phantom.mask, "LUNGS": lung.astype(np.uint8), "LOBES": lobes}
    other = load(dataset / "lungs/c2.nii.gz") + load(dataset / "infection/c2.nii.gz")
    write_nifti(folder / "masks/c2.nii.gz", other.T, read_image(dataset / "lungs/c2.nii.gz").grid)
    write_own_data(folder / "raw", "mr", "nnunet", 4)
    return {name: write_nifti(folder / f"{name}.nii.gz", mask, phantom.grid) for name, mask in masks.items()} | {
        "SCAN": scan,
        "SCANS": dataset / "images",
        "DATASET": dataset,
        "RAW": folder / "raw",
        "MASKS": folder / "masks",
        "SERIES": write_series(folder / "series", ct_slices(phantom.hu, phantom.grid.spacing)),
        "XRAYS": write_pictures(folder / "xrays", [radiograph_phantom()]) / "images",
    }


def shortened(words):
    """A training command with few epochs and a small grid."""
    if "--epochs" not in words:
        return words
    words[words.index("--epochs") + 1] = "15" if "training" in words else "1"
    return words + (flags(TINY) if "training" in words else [f"--set={setting}" for setting in settings()])


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in NEED_REAL_DATA], ids=lambda p: p.name)
def test_the_commands_run(page, placeholders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("configs", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)
    variables = quick_start() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    names = {}
    for language, title, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = re.sub(r"\b[A-Z]+\b", lambda word: str(placeholders.get(word[0], word[0])), block)
        if title:
            (tmp_path / title).write_text(text)
        elif language == "python":
            exec(text, names)
        if language != "sh":
            continue
        for line in text.replace("\\\n", " ").splitlines():
            words = shortened(shlex.split(line, comments=True))
            if words[0] == "lesionseg":
                assert main(words[1:]) == 0, line
            elif line.startswith("python scripts/"):
                monkeypatch.setattr("sys.argv", words[1:])
                runpy.run_path(words[1], run_name="__main__")
            elif not line.startswith(RUN_BY_CI):
                done = subprocess.run(words, env=variables, capture_output=True, text=True)
                assert done.returncode == 0, line + done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).is_file(), target
        if heading:
            assert f"# {heading.replace('-', ' ')}\n" in (page.parent / target).read_text(encoding="utf-8").lower()
