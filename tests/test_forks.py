import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from builders import read_csv, run
from monai_lesionseg import predict
from picture_phantoms import skin_phantom

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")

# The command line with two cores, in which `hook` runs whenever a case's report is put in place.
PROGRAM = """
import os, pathlib, signal, sys, time, torch
torch.set_num_threads(2)
parent, replace = os.getpid(), pathlib.Path.replace
def hooked(self, to):
    if to.name == "report.json":
        {hook}
    return replace(self, to)
pathlib.Path.replace = hooked
from monai_lesionseg.cli import main
sys.exit(main())
"""


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, picture = tmp_path_factory.mktemp("pictures"), skin_phantom()[0]
    for n in range(70):
        Image.fromarray(np.roll(picture, n // 2, axis=1)).save(folder / f"{n:02}.png", compress_level=0)
    (folder / "40.png").write_bytes(b"not a picture")
    return folder


def forking(hook, pictures, output):
    """It returns once every process has let go of the output's pipe, so a worker that lives on is a timeout."""
    return run(
        "-c",
        PROGRAM.format(hook=hook),
        "predict",
        pictures,
        "--output",
        output,
        "--task=skin",
        "--device=cpu",
        timeout=240,
    )


def test_workers_give_what_one_process_gives(pictures, tmp_path):
    done = forking("(to.parent / 'pid').write_text(str(os.getpid() - parent))", pictures, tmp_path / "forked")
    assert done.returncode == 1, done.stderr
    assert "0" not in {path.read_text() for path in (tmp_path / "forked").glob("*/pid")}
    alone = predict(pictures, tmp_path / "alone", task="skin", device="cpu")
    rows = read_csv(tmp_path / "forked/summary.csv")
    assert [(row["case"], row["status"]) for row in rows] == [(case.case, case.status) for case in alone]
    assert [case.case for case in alone if case.status != "ok"] == ["40"]
    for case in (case for case in alone if case.status == "ok"):
        own, other = (np.asarray(Image.open(tmp_path / way / case.case / "mask.png")) for way in ("forked", "alone"))
        assert np.mean(own != other) < 1e-3


def test_workers_do_not_share_their_place_in_a_zip(pictures, tmp_path):
    archive = shutil.make_archive(tmp_path / "pictures", "zip", pictures)
    forking("pass", archive, tmp_path / "out")
    assert [row["case"] for row in read_csv(tmp_path / "out/summary.csv") if row["status"] != "ok"] == ["40"]


def test_a_killed_worker_is_an_error_and_writes_no_summary(pictures, tmp_path):
    done = forking("os._exit(9)", pictures, tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1][:30]) == (1, "lesionseg: A worker was killed")
    assert not (tmp_path / "summary.csv").exists()


def test_workers_end_with_a_killed_parent(pictures, tmp_path):
    hook = "os.getppid() == parent and os.kill(parent, signal.SIGKILL); time.sleep(600)"
    assert forking(hook, pictures, tmp_path).returncode == -9


def test_the_library_never_forks(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.delattr("os.fork")
    assert sum(case.status == "ok" for case in predict(pictures, tmp_path, task="skin", device="cpu")) == 69
