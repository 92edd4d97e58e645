"""Drive a real MONAI Label server through its HTTP API, and compare it with the other interfaces.

python scripts/check_monai_label.py [--scan SCAN]

The first call installs MONAI Label, as scripts/monai-label does. Bundles that you have trained are not touched.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import requests
import torch

from benchmarks.inputs import SLICES, write_interpolated
from label_server import Server, serving
from monai_lesionseg import predict
from monai_lesionseg.choices import DEFAULT_NETWORKS, NETWORKS
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.io.weights import sha256_of
from picture_phantoms import radiograph_phantom, skin_phantom

LABELS = {"left lung": 1, "right lung": 2, "infection": 3}
PICTURES = {"cxr": radiograph_phantom((200, 256)), "skin": skin_phantom()}


def check(condition: object, claim: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def agreement(a: Image, b: Image) -> float:
    """The lowest Dice of the three labels, or 0 if the masks lie in different places."""
    pairs = [(a.voxels == label, b.voxels == label) for label in LABELS.values()] if a.grid.matches(b.grid) else []
    return min((2 * (x & y).sum() / (x.sum() + y.sum()) for x, y in pairs), default=0)


def write_studies(folder: Path, real: Path | None) -> None:
    phantom = chest_phantom((16, 128, 144))
    image = nib.Nifti1Image(phantom.hu.T, phantom.grid.affine)
    folder.mkdir()
    for name, turn in {
        "lps": [[0, 1], [1, 1], [2, 1]],
        "ras": [[0, -1], [1, -1], [2, 1]],
        "turned": [[2, -1], [0, 1], [1, -1]],
    }.items():
        nib.save(image.as_reoriented(np.array(turn)), folder / f"{name}.nii.gz")
    tilted = phantom.grid.affine.copy()
    tilted[2, 1] = 0.3 * tilted[1, 1]
    (folder / "tilted.nii.gz").write_bytes(encode_nifti(phantom.hu.T, Grid(phantom.grid.shape, tilted)))
    nib.save(nib.Nifti1Image(phantom.mask.T, phantom.grid.affine), folder.parent / "label.nii.gz")
    PIL.Image.fromarray(PICTURES["cxr"][0]).save(folder / "cxr.png")
    PIL.Image.fromarray(PICTURES["skin"][0]).save(folder / "skin.jpg", quality=95)
    if real:
        write_interpolated(real, SLICES, folder / "real.nii.gz")


def check_inference(server: Server, studies: Path, network: str) -> None:
    model, output = f"ct_{network}", server.home / network
    check(
        server.ask("GET", "/info/").json()["models"][model]["labels"] == LABELS, f"/info lists {model} and its labels"
    )
    served: dict[str, Image] = {}
    for result in predict(sorted(studies.glob("*.nii.gz")), output / "python", network=network):
        served[result.case], params = server.infer(model, result.case)
        dice = agreement(served[result.case], read_image(str(result.mask_path)))
        check(dice >= 0.99, f"{model} gives Python's mask for {result.case} (Dice {dice:.4f})")
        check(abs(params["infection_ratio"] - result.infection_ratio) < 1e-3, "and its infection ratio")

    if network != DEFAULT_NETWORKS["ct"]:
        return  # The tests compare the command lines with Python for each network.

    case = "real" if (studies / "real.nii.gz").exists() else "turned"
    scan, bundle = studies / f"{case}.nii.gz", server.models / model
    commands: dict[str, list[object]] = {
        "lesionseg": ["monai_lesionseg", "predict", scan, "--network", network, "--output"],
        "monai.bundle": [
            "monai.bundle",
            "run",
            "--config_file",
            bundle / "configs/inference.json",
            "--bundle_root",
            bundle,
            "--input",
            scan,
            "--output_dir",
        ],
    }
    for name, arguments in commands.items():
        subprocess.run(
            [sys.executable, "-m", *map(str, arguments), str(output / name)], check=True, capture_output=True
        )
        dice = agreement(served[case], read_image(output / name / case / "mask.nii.gz"))
        check(dice >= 0.99, f"{model} gives {name}'s mask for {case} (Dice {dice:.4f})")


def check_pictures(server: Server, studies: Path) -> None:
    for task, (_, truth) in PICTURES.items():
        (result,) = predict(list(studies.glob(f"{task}.*")), server.home / task, task=task, network="msdcanet")
        mask, expected = (
            server.infer(f"{task}_msdcanet", task)[0].voxels,
            read_image(str(result.mask_path), labels=True).voxels,
        )
        check(mask.shape == expected.shape and (mask != expected).mean() < 0.002, f"{task} gives Python's 2D mask")
        check(((mask[0] > 0) == (truth > 0)).mean() > 0.9, "which lies on the phantom's")


def check_training(server: Server, network: str) -> None:
    model = f"ct_{network}"
    weights = server.models / model / "models/model.pt"
    original, (before, _) = weights.read_bytes(), server.infer(model, "lps")
    # 3D Slicer sends the advertised options back, with the first of each list.
    advertised = server.ask("GET", "/info/").json()["trainers"][model]["config"]
    request = {key: value[0] if isinstance(value, list) else value for key, value in advertised.items()}
    server.ask("POST", f"/train/{model}", params={"run_sync": True}, json=request | {"max_epochs": 3})

    kept = weights.with_name("model_original.pt")
    check(kept.read_bytes() == original != weights.read_bytes(), f"/train changes {model}, and keeps its original")
    new, old = (torch.load(path, weights_only=True) for path in (weights, kept))
    steps = {int(new[key] - old[key]) for key in new if key.endswith("num_batches_tracked")}
    check(steps == {6}, f"it trained once: 3 epochs of 2 steps (counted {steps})")
    after, params = server.infer(model, "lps")
    (expected,) = predict(
        server.home / "studies/lps.nii.gz", server.home / f"tuned-{network}", bundle=weights.parents[1], runtime="torch"
    )
    check(params["weights_sha256"] == sha256_of(weights) and agreement(after, before) < 0.99, "/infer then changes")
    check(agreement(after, read_image(str(expected.mask_path))) >= 0.99, "to the eager mask of the new weights")

    torch.save({key: value for key, value in new.items() if not key.startswith("head")}, weights)
    with contextlib.suppress(requests.HTTPError):
        server.infer(model, "lps")
        check(False, "weights that do not fit are refused")
    shutil.copyfile(kept, weights)
    check(agreement(server.infer(model, "lps")[0], before) == 1, "copying the original back restores the first mask")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, help="a real chest CT, to check beside the phantoms")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        write_studies(home / "studies", options.scan)
        with serving(home, home / "studies", ["ct", *PICTURES]) as server:
            for network in NETWORKS:
                check_inference(server, home / "studies", network)
            check_pictures(server, home / "studies")
            with (home / "label.nii.gz").open("rb") as label:
                server.ask("PUT", "/datastore/label", params={"image": "lps", "tag": "final"}, files={"label": label})
            for network in NETWORKS:
                check_training(server, network)


if __name__ == "__main__":
    main()
