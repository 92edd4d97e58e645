import gc
import itertools
import os
from pathlib import Path

import pytest
import torch

from browsing import chromium
from builders import TINY, write_dataset, write_nifti
from monai_lesionseg import predict
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.engines.runtime import CompiledNetwork

collect_ignore = ["quick_start"]
LONGEST = {"test_studies", "test_training", "test_docs", "test_real_data", "test_bundles", "test_own_data"}
"""Runs that share the tests start with these files, so that they end at about the same time."""
gc.set_threshold(100_000)  # Importing and exporting make a great many objects, and little garbage.


def pytest_addoption(parser):
    parser.addoption("--share", type=Path, help="a new folder. Runs that name the same one share out the test files")


def pytest_runtestloop(session):
    """With ``--share``, take each file that no other run has taken yet."""
    folder = session.config.option.share
    if folder is None or session.testsfailed or session.config.option.collectonly:
        return None

    def own_tests():
        longest_first = sorted(session.items, key=lambda test: test.path.stem not in LONGEST)
        for number, (_, tests) in enumerate(itertools.groupby(longest_first, lambda test: test.path)):
            try:
                (folder / str(number)).mkdir(parents=True)
            except FileExistsError:
                continue
            yield from tests

    for test, following in itertools.pairwise(itertools.chain(own_tests(), [None])):
        test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
        if session.shouldfail or session.shouldstop:
            break
    return True


@pytest.fixture(scope="session", autouse=True)
def private_cache(pytestconfig, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LESIONSEG_CACHE", str((pytestconfig.option.share or tmp_path_factory.getbasetemp()) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_networks():
    """Hundreds of calls run the same few networks, so the latest ones stay compiled.

    A network that a test trained on the tiny grid runs eagerly, since compiling it takes longer than training it.
    Tests with ``own_networks`` and those that start a process compile such networks too.
    """
    latest = {}

    def compiled(network, shape, key, precision):
        if shape[-2] == TINY["roi_size"][0]:
            return network
        name = key, precision, torch.get_num_threads()
        latest[name] = latest.pop(name, None) or CompiledNetwork(network, shape, key, precision)
        if len(latest) > 8:
            del latest[next(iter(latest))]
        return latest[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("monai_lesionseg.engines.inferer.CompiledNetwork", compiled)
        yield


@pytest.fixture
def own_networks(monkeypatch):
    """Each inferer compiles for itself, as it does outside the tests."""
    monkeypatch.setattr("monai_lesionseg.engines.inferer.CompiledNetwork", CompiledNetwork)


@pytest.fixture(scope="session")
def phantom():
    return chest_phantom((12, 128, 144))


@pytest.fixture(scope="session")
def scan(phantom, tmp_path_factory):
    return write_nifti(tmp_path_factory.mktemp("scan") / "scan.nii.gz", phantom.hu, phantom.grid)


@pytest.fixture(scope="session")
def clean(scan, tmp_path_factory):
    """What the shipped weights make of the clean scan."""
    (result,) = predict(scan, tmp_path_factory.mktemp("clean"))
    assert result.status == "ok", result.message
    return result


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def shared_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    """Chromium, in which no page may log an error."""
    yield shared_browser
    assert shared_browser.errors() == []


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LESIONSEG_DATA"):
        pytest.skip("LESIONSEG_DATA is not set")
    return Path(os.environ["LESIONSEG_DATA"])
