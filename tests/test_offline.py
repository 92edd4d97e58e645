"""The product opens no network connection, and neither do its dependencies, native ones included."""

import os
import re
import subprocess
import sys

import pytest

from builders import ROOT, ct_slices, program, settings, write_series

JOB = """
import sys
from monai_lesionseg.cli import main
scan, dataset, *settings = sys.argv[1:]
from monai_lesionseg import Segmenter
Segmenter()(scan).save("saved")
assert main(["predict", scan, "--output", "predicted", "--dicom"]) == 0
assert main(["train", dataset, "--output", "run", "--epochs", "1", *(f"--set={s}" for s in settings)]) == 0
assert main(["evaluate", dataset, "--output", "scores", "--bundle", "run/bundle"]) == 0
assert main(["export", "--output", "model.onnx", "--bundle", "run/bundle"]) == 0
"""


def network_calls(folder, code, *arguments):
    """What a Python program and its children ask of the network, in a namespace where there is none."""
    isolated = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("cannot make a network namespace")
    tracer = [program("strace"), "--seccomp-bpf", "-f", "-o", "calls", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    # Telemetry keeps quiet in CI, and where a home folder records that it was declined.
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(ROOT / "bundle")}
    command = [*isolated, *tracer, sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.findall(r".*AF_INET.*", (folder / "calls").read_text())


def test_the_trace_sees_an_attempt(tmp_path):
    code = "import socket; own = socket.create_server(('', 0)); "
    code += "socket.socket().connect_ex(('127.0.0.1', own.getsockname()[1]))"
    assert len(network_calls(tmp_path, code)) == 1


def test_the_segmenter_predict_train_evaluate_and_export_attempt_no_connection(phantom, dataset, tmp_path):
    series = write_series(tmp_path / "series", ct_slices(phantom.hu, phantom.grid.spacing))
    assert network_calls(tmp_path, JOB, series, dataset, *settings()) == []
    assert not (tmp_path / "intel").exists()  # Where OpenVINO's telemetry keeps its client id.
