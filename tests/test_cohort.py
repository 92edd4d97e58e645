import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from builders import PATIENT, ct_slices, quick_start, read_csv, run, write_nifti, write_series
from monai_lesionseg import InputError, predict
from monai_lesionseg.engines import SliceWindowInferer
from monai_lesionseg.io.dicom_headers import AXIAL_CT
from monai_lesionseg.io.tables import read_table
from monai_lesionseg.workflows.cases import find_jobs
from picture_phantoms import skin_phantom


@pytest.fixture
def cohort(scan, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        shutil.copy(scan, tmp_path / f"in/{name}.nii.gz")
    return tmp_path / "in"


def written(output):
    return {path.parent.name: path.stat().st_mtime_ns for path in output.glob("*/report.json")}


def redone(before, output):
    return sorted(name for name, time in written(output).items() if before.get(name) != time)


def names(*inputs):
    return [job.name for job in find_jobs(inputs, AXIAL_CT)[0]]


def test_only_changed_cases_are_done_again(phantom, cohort, tmp_path):
    output = cohort / "results"  # Among the inputs, where its masks must not become cases.
    first = predict(cohort, output)
    before = written(output)
    assert predict(cohort, output) == first
    assert redone(before, output) == []

    write_nifti(cohort / "b.nii.gz", phantom.hu[4:], phantom.grid)
    (output / "c/report.html").unlink()
    assert predict(cohort, output)[1].lung_ml < first[1].lung_ml
    assert redone(before, output) == ["b", "c"]
    for options in ({"rescale": (1, 5)}, {"rescale": (1, 5), "network": "mslunet"}):
        before = written(output)
        predict(cohort, output, **options)
        assert redone(before, output) == ["a", "b", "c"]


def test_a_case_that_now_fails_leaves_no_stale_result(cohort, tmp_path):
    predict(cohort, tmp_path / "out")
    (cohort / "a.nii.gz").write_text("spoiled")
    assert [result.status for result in predict(cohort, tmp_path / "out")] == ["failed", "ok", "ok"]
    assert not list((tmp_path / "out/a").iterdir())


def test_a_failure_inside_the_evaluator_does_not_touch_the_next_case(phantom, cohort, clean, tmp_path, monkeypatch):
    infer = SliceWindowInferer.__call__

    def run_out_of_memory(self, inputs, network):
        if inputs.shape[2] == 11:
            raise MemoryError("too large")
        return infer(self, inputs, network)

    monkeypatch.setattr(SliceWindowInferer, "__call__", run_out_of_memory)
    write_nifti(cohort / "b.nii.gz", phantom.hu[:11], phantom.grid)
    a, b, c = predict(cohort, tmp_path / "out")
    assert "b.nii.gz: MemoryError: too large" in b.message
    assert a.report == c.report == clean.report


def test_a_failure_after_the_network_does_not_touch_the_next_case(phantom, cohort, clean, tmp_path):
    write_nifti(cohort / "b.nii.gz", phantom.hu[[0] * 3], phantom.grid)
    a, b, c = predict(cohort, tmp_path / "out")
    assert "no lung" in b.message
    assert a.report == c.report == clean.report


def test_a_full_disk_fails_its_case_and_the_next_run_finishes_it(cohort, tmp_path, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, content):
        if path.parent.name == "b" and content.startswith(b"<!doctype"):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert "No space left" in predict(cohort, tmp_path / "out")[1].message
    assert not list((tmp_path / "out/b").iterdir())
    before = written(tmp_path / "out")
    assert predict(cohort, tmp_path / "out").ok
    assert redone(before, tmp_path / "out") == ["b"]


def test_a_kill_between_two_files_is_finished_by_the_next_run(cohort, tmp_path):
    code = """
import os, pathlib, sys
replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, to: os._exit(9) if to.match("b/report.html") else replace(self, to)
from monai_lesionseg import predict
predict(sys.argv[1], sys.argv[2])
"""
    assert run("-c", code, cohort, tmp_path / "out", env=quick_start()).returncode == 9
    before = written(tmp_path / "out")
    assert list(before) == ["a"]
    assert predict(cohort, tmp_path / "out").ok
    assert redone(before, tmp_path / "out") == ["b", "c"]
    assert not list((tmp_path / "out").rglob("*.partial"))


def test_other_peoples_files_are_never_overwritten(cohort, tmp_path):
    output = tmp_path / "out"
    predict(cohort, output)
    (output / "a/report.html").write_text("corrected by a person")
    results = predict(cohort, output, rescale=(1, 1))
    assert [result.status for result in results] == ["failed", "ok", "ok"]
    assert "report.html: lesionseg did not write this file" in results[0].message
    assert (output / "a/report.html").read_text() == "corrected by a person"

    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv: lesionseg did not write"):
        predict(cohort, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_a_pacs_export_gives_a_case_a_series_and_no_patient_data(phantom, clean, tmp_path, capfd, recwarn):
    series = [ct_slices(phantom.hu, phantom.grid.spacing) for _ in range(4)]
    series[3][0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    for folder, slices in zip(("p1/st/se1", "p2/st/se1", "p2/st/se2"), series, strict=False):
        write_series(tmp_path / "export" / folder, slices)
    write_series(tmp_path / "export/p1/st/se0", series[3][:1])
    results = predict(tmp_path / "export", tmp_path / "out", dicom=True)
    assert [result.case[:3] for result in results] == ["p1", "p2-", "p2-"]
    assert [result.infection_ratio for result in results] == [clean.infection_ratio] * 3
    assert "scout" in read_csv(tmp_path / "out/skipped.csv")[0]["reason"]
    texts = [path.read_text() for path in (tmp_path / "out").rglob("*") if path.suffix in (".json", ".csv", ".html")]
    everything = " ".join([*texts, str(results), *capfd.readouterr(), *(str(w.message) for w in recwarn)])
    assert not any(value in everything for value in PATIENT.values())

    predict(tmp_path / "export/p1", tmp_path / "tagged", tags=["PatientID", "StudyDate", "KVP"])
    (row,) = read_csv(tmp_path / "tagged/summary.csv")
    assert (row["PatientID"], row["StudyDate"], row["KVP"]) == (PATIENT["PatientID"], PATIENT["StudyDate"], "")


def test_names_stay_text(scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = ["=1+1", "<b>", "$exit(3)", "@input", "%a#b", "a@#b"]
    results = predict([shutil.copy(scan, f"{name}.nii.gz") for name in odd], "$out")
    assert [(result.case, result.status) for result in results] == [(name.replace("<b>", "_b_"), "ok") for name in odd]
    rows = read_csv(tmp_path / "$out/summary.csv")
    assert (rows[0]["case"], rows[0]["input"], rows[3]["case"]) == ("'=1+1", "'=1+1.nii.gz", "'@input")


def test_clashing_names_get_a_hash_that_stays(scan, tmp_path):
    for folder in "xyz":
        (tmp_path / folder).mkdir()
        shutil.copy(scan, tmp_path / folder / ("CT.nii.gz" if folder == "y" else "ct.nii.gz"))
    two = names(tmp_path / "x", tmp_path / "y")
    assert [name[:3] for name in two] == ["ct-", "CT-"]
    assert names(tmp_path / "z", tmp_path / "y", tmp_path / "x", tmp_path / "x/ct.nii.gz")[1:] == two[::-1]


def test_a_csv_names_the_cases_and_cannot_leave_the_output_folder(cohort, tmp_path):
    (cohort / "list.csv").write_text("case,path\n007,a.nii.gz\n../up,b.nii.gz\nsummary.csv,c.nii.gz\ngone,d.nii.gz\n")
    results = predict(cohort / "list.csv", tmp_path / "out")
    assert [result.case[:12] for result in results] == ["007", "_._up", "summary.csv-", "gone"]
    assert [result.status for result in results] == ["ok", "ok", "ok", "failed"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffCase;Path\r\n01;"x, y.nii"\r\n;\r\n',
        "sep=;\nMy cohort\n\ncase;path;;\n01;x, y.nii;;\n",
        " case \tpath\tnote\n01 \t x, y.nii\n\n",
        'path, case\r"x, y.nii", 01\rpath, case\r',
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert [(row["case"], row["path"]) for row in read_table(tmp_path / "list.csv", ["case", "path"])] == [
        ("01", "x, y.nii")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n", "no line names"),
        (b"case,path\n1,\n", "line 2 has no 'path'"),
        (b"case,path\n1,a,b", "more cells"),
        (b"case,path\n\xe9,a", "UTF-8"),
    ],
)
def test_an_unclear_csv_names_the_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "list.csv", ["case", "path"])


def test_torchrun_shares_the_cases_and_gives_one_summary(cohort, clean, tmp_path):
    (cohort / "d.nii").write_text("spoiled")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]
    done = run(*launcher, "-m", "monai_lesionseg", "predict", cohort, "--output", tmp_path / "out")
    rows = read_csv(tmp_path / "out/summary.csv")
    assert [(row["case"], row["status"]) for row in rows] == [("a", "ok"), ("b", "ok"), ("c", "ok"), ("d", "failed")]
    assert [float(row["infection_ratio"]) for row in rows[:3]] == pytest.approx([clean.infection_ratio] * 3, abs=1e-3)
    assert done.stdout.count("infection mL") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
def test_gloo_has_no_thread_left_when_python_shuts_down():
    """Such a thread aborts the process now and then, after all the work is done."""
    program = """
import atexit, os, pathlib
from monai_lesionseg.engines.distributed import gather, own_share
def count():
    print(sum("gloo" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")) > 0)
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
atexit.register(count)
gather(own_share([1]))
count()
"""
    assert run("-c", program, env=quick_start()).stdout.split() == ["True", "False"]


def test_cases_that_share_a_batch_get_their_own_results(tmp_path):
    """More than a group of pictures, with a bad one among them, and an ensemble's members in the same batch."""
    paths = [tmp_path / f"{n:02}.png" for n in range(35)]
    for n, path in enumerate(paths):
        Image.fromarray(np.roll(skin_phantom()[0], 9 * (n % 3), axis=1)).save(path)
    paths[4].write_bytes(b"not a picture")
    options = {"task": "skin", "network": "mslunet", "tta": True}
    alone = [predict(path, tmp_path / "alone", **options)[0] for path in paths[:3]]
    assert len({result.mask_path.read_bytes() for result in alone}) == 3
    for n, result in enumerate(predict(paths, tmp_path / "together", **options)):
        assert (result.case, result.status) == (f"{n:02}", "failed" if n == 4 else "ok")
        assert n == 4 or result.mask_path.read_bytes() == alone[n % 3].mask_path.read_bytes()
