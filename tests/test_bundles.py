import json
import re
import shutil

import monai.bundle
import numpy as np
import onnx
import pytest
import torch
from monai.bundle import ConfigParser

from builders import ROOT, TINY, flags, quick_start, read_csv, run, write_nifti
from monai_lesionseg import InputError, Segmenter, __version__, predict
from monai_lesionseg.cli import main
from monai_lesionseg.engines.runtime import run_onnx
from monai_lesionseg.workflows.configs import Bundle
from write_configs import current_configs

NETWORKS = {"msdcanet": "MSDCANet", "mslunet": "MSLUnet"}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    for network in NETWORKS:
        assert main(["bundle", "--task", "ct", "--network", network, "--output", str(folder / network)]) == 0
    return folder


@pytest.fixture(params=NETWORKS)
def bundle(request, bundles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return bundles / request.param


def shipped(bundle):
    return Segmenter(network=bundle.name, device="cpu").network


def files(bundle):
    return {"config_file": str(bundle / "configs/inference.json"), "meta_file": str(bundle / "configs/metadata.json")}


def test_the_generated_configs_are_current():
    for name, config in current_configs().items():
        assert Bundle(ROOT).config(name) == config, "Run scripts/write_configs.py."
    assert config["required_packages_version"] == {"monai-lesionseg": __version__}


def test_a_bundle_is_complete_holds_no_code_and_overwrites_nothing(bundles):
    names = {
        path.relative_to(bundles / "msdcanet").as_posix()
        for path in (bundles / "msdcanet").rglob("*")
        if path.is_file()
    }
    configs = {f"configs/{path.name}" for path in (ROOT / "configs").iterdir() if path.is_file()}
    assert names == {"LICENSE", "docs/README.md", "models/model.pt", "models/likeness.npz", *configs}
    generated, root = (Bundle(folder).config("metadata.json") for folder in (bundles / "msdcanet", ROOT))
    assert generated == root | {"generated_by": "lesionseg"}
    assert main(["bundle", "--output", str(bundles / "mslunet")]) == 2


def test_monai_verifies_it(bundle, tmp_path):
    schema = str(ROOT / "tests/metadata_schema.json")
    monai.bundle.verify_metadata(meta_file=files(bundle)["meta_file"], filepath=schema)
    monai.bundle.verify_net_in_out("network_def", **files(bundle), device="cpu")
    metadata = Bundle(bundle).config("metadata.json")
    mask, pred = metadata["network_data_format"]["outputs"].values()
    assert pred["channel_def"] == {"0": "lung", "1": "infection"}
    assert mask["channel_def"] == {"0": "background", "1": "left lung", "2": "right lung", "3": "infection"}

    pred["num_channels"] = "two"
    (tmp_path / "wrong.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="not of type 'integer'"):
        monai.bundle.verify_metadata(meta_file=str(tmp_path / "wrong.json"), filepath=schema)


def test_monai_loads_the_trained_network(bundle):
    network = monai.bundle.load(bundle.name, bundle_dir=bundle.parent, device="cpu")
    assert type(network).__name__ == NETWORKS[bundle.name]
    torch.testing.assert_close(network.state_dict(), shipped(bundle).state_dict(), atol=0, rtol=0)


def test_monai_bundle_run_writes_what_predict_writes(bundle, scan, tmp_path):
    options = {"config_file": files(bundle)["config_file"], "bundle_root": bundle, "input": scan, "output_dir": 2024}
    done = run("-m", "monai.bundle", "run", *flags(options), env=quick_start())
    assert done.returncode == 0, done.stderr
    predict(scan, tmp_path / "direct", network=bundle.name)
    for name in ("summary.csv", "index.html", "scan/mask.nii.gz", "scan/report.json", "scan/report.html"):
        by_monai, direct = ((tmp_path / folder / name).read_bytes() for folder in ("2024", "direct"))
        assert re.sub(rb"<time>.*?</time>", b"", by_monai) == re.sub(rb"<time>.*?</time>", b"", direct)


@pytest.mark.parametrize("base", ["inference.json", "train.json"])
def test_evaluate_json_goes_on_either_config(dataset, tmp_path, base):
    configs = [str(ROOT / "configs" / name) for name in (base, "evaluate.json")]
    monai.bundle.run(
        config_file=configs,
        logging_file=False,
        bundle_root=str(ROOT),
        dataset_dir=str(dataset),
        output_dir=str(tmp_path),
    )
    (row,) = read_csv(tmp_path / "cases.csv")
    assert row["case"] == "c3"
    assert float(row["lung_dice"]) > 0.85


@pytest.mark.parametrize("spoil", ["other network", "wrapped", "one missing", "nan", "no weights", "absent"])
def test_weights_that_do_not_fit_are_an_error(bundles, scan, tmp_path, spoil):
    copy = shutil.copytree(bundles / "msdcanet", tmp_path / "copy")
    path = copy / "models/model.pt"
    state = torch.load(path, weights_only=True)
    spoiled = {
        "other network": torch.load(bundles / "mslunet/models/model.pt", weights_only=True),
        "wrapped": {"model": state},
        "one missing": {key: value for key, value in state.items() if key != "head.0.bias"},
        "nan": state | {"head.0.bias": state["head.0.bias"] * np.nan},
        "no weights": ConfigParser,
    }
    torch.save(spoiled[spoil], path) if spoil in spoiled else path.unlink()
    with pytest.raises(InputError, match=r"model\.pt"):
        predict(scan, tmp_path / "out", bundle=copy)


def label_request(bundle, phantom, tmp_path):
    """What MONAI Label makes of 3D Slicer's request with one label."""
    items = [
        {
            "image": str(write_nifti(tmp_path / "i.nii", phantom.hu, phantom.grid)),
            "label": str(write_nifti(tmp_path / "l.nii", phantom.mask, phantom.grid)),
        }
    ]
    overrides = {
        "train#trainer#max_epochs": 1,
        "train#dataset#data": items,
        "validate#dataset#data": [],
        "device": "cpu",
    }
    config = str(bundle / "configs/train.json")
    monai.bundle.run(
        "",
        config_file=config,
        logging_file=False,
        bundle_root=str(bundle),
        output_dir=str(tmp_path / "runs"),
        **TINY,
        **overrides,
    )


def test_under_monai_label_a_bundle_trains_once_and_keeps_its_original(bundles, phantom, tmp_path):
    copy, original = shutil.copytree(bundles / "msdcanet", tmp_path / "copy"), (ROOT / "models/model.pt").read_bytes()
    for requests in (1, 2):
        label_request(copy, phantom, tmp_path)
        steps = [
            torch.load(path, weights_only=True)["bottleneck.shortcut.1.num_batches_tracked"]
            for path in sorted((copy / "models").glob("*.pt"))
        ]
        assert steps[0] - steps[1] == 3 * requests
        assert (copy / "models/model_original.pt").read_bytes() == original
    with pytest.raises(RuntimeError) as caught:
        label_request(ROOT, phantom, tmp_path)
    assert "would replace shipped weights" in str(caught.value.__cause__)


def test_export_gives_torchs_logits_for_any_batch(bundle, tmp_path):
    for name in ("model.onnx", "model.pt2", "model.ts"):
        assert main(["export", "--bundle", str(bundle), "--output", name]) == 0
    extra, model = {"lesionseg.json": ""}, onnx.load("model.onnx")
    script = torch.jit.load("model.ts", _extra_files=extra)
    beside = {"lesionseg.json": ""}
    program = torch.export.load("model.pt2", extra_files=beside).module()
    for count in (1, 5):
        image = torch.rand(count, 3, 224, 320)
        with torch.no_grad():
            expected = shipped(bundle)(image)
            torch.testing.assert_close(script(image), expected, atol=1e-3, rtol=1e-3)
            torch.testing.assert_close(program(image), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(run_onnx(model.SerializeToString(), image), expected, atol=2e-3, rtol=1e-3)
    onnx.checker.check_model(model, full_check=True)
    facts = json.loads(extra["lesionseg.json"])
    assert facts == json.loads({entry.key: entry.value for entry in model.metadata_props}["lesionseg.json"])
    assert (facts["window"], facts["regions"]) == ([-1250, 250], ["lung", "infection"])
    assert facts["context_mm"] == 4
    assert json.loads(beside["lesionseg.json"]) == facts
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes() + (tmp_path / "model.pt2").read_bytes()
    assert main(["export", "--output", "model.ts"]) == 2


def test_monais_own_exports(bundle, tmp_path):
    options = files(bundle) | {"ckpt_file": str(bundle / "models/model.pt"), "bundle_root": str(bundle)}
    monai.bundle.ckpt_export("network_def", filepath="model.ts", **options)
    monai.bundle.onnx_export("network_def", filepath="model.onnx", **options)
    image = torch.rand(1, 3, 224, 320)
    with torch.no_grad():
        expected = shipped(bundle)(image)
        torch.testing.assert_close(torch.jit.load("model.ts")(image), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(run_onnx((tmp_path / "model.onnx").read_bytes(), image), expected, atol=2e-3, rtol=1e-3)
