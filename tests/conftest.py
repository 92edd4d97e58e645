import os
from pathlib import Path

import pytest
import torch

from browsing import chromium
from builders import write_dataset, write_nifti
from monai_lesionseg import predict
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.engines.runtime import CompiledNetwork

collect_ignore = ["quick_start"]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LESIONSEG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_networks():
    """Hundreds of calls run the same few networks, so the latest ones stay compiled."""
    latest = {}

    def compiled(network, shape, key, precision):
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
