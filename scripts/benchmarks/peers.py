"""What a user would run instead: stock MONAI parts, and lungmask's network."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from monai import transforms
from monai.bundle import ConfigParser
from monai.data import DataLoader, Dataset
from monai.losses import DiceCELoss

from monai_lesionseg.engines import SliceBatches
from monai_lesionseg.workflows.configs import ROOT, Bundle, resolve

STOCK_CT = Path(__file__).with_name("stock_ct.yaml")


def write_stock_xray_config(path: Path, pictures: list[Path]) -> Path:
    """The default network and its weights among stock parts. It writes masks, and measures and reports nothing."""
    own = Bundle.choose("cxr").open("inference.json")
    size = resolve(own, "grid_size")

    def chain(**steps: dict[str, Any]) -> dict[str, Any]:
        return {"_target_": "Compose", "transforms": [{"_target_": name, **step} for name, step in steps.items()]}

    config = {key: own[key] for key in ("imports", "channels", "regions", "network_def")} | {
        "output_dir": None,
        "weights": resolve(own, "weights"),
        "preprocessing": chain(
            LoadImaged={"keys": "image", "ensure_channel_first": True},
            ScaleIntensityd={"keys": "image"},
            Resized={"keys": "image", "spatial_size": size},
        ),
        "postprocessing": chain(
            AsDiscreted={"keys": "pred", "threshold": 0},
            Invertd={"keys": "pred", "orig_keys": "image", "transform": "@preprocessing"},
            Lambdad={"keys": "pred", "func": "$lambda regions: regions.sum(dim=0, keepdim=True)"},
            SaveImaged={"keys": "pred", "output_dir": "@output_dir", "output_ext": ".png", "output_dtype": "uint8"},
        ),
        "dataset": {
            "_target_": "Dataset",
            "data": [{"image": str(picture)} for picture in pictures],
            "transform": "@preprocessing",
        },
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "device": "cpu",
            "network": "@network_def",
            "val_data_loader": {"_target_": "DataLoader", "dataset": "@dataset", "batch_size": 4},
            "postprocessing": "@postprocessing",
        },
        "initialize": ["$@network_def.load_state_dict(torch.load(@weights, weights_only=True))"],
        "run": ["$@evaluator.run()"],
    }
    path.write_text(json.dumps(config))
    return path


def write_stock_label_bundle(folder: Path) -> None:
    """The stock CT pipeline under the ids that MONAI Label reads, with zeroed weights as in its own config."""
    stock = ConfigParser.load_config_file(STOCK_CT) | {"output_dir": str(folder)}
    for key in ("dataset", "evaluator", "initialize", "run"):
        del stock[key]
    for part in ("configs", "models"):
        (folder / part).mkdir(parents=True)
    (folder / "configs/inference.json").write_text(json.dumps(stock))
    metadata = ConfigParser.load_config_file(ROOT / "configs/metadata.json")
    formats = metadata["network_data_format"]
    formats["outputs"] = {"pred": formats["outputs"]["mask"]}  # MONAI Label replies with the key that is named here.
    (folder / "configs/metadata.json").write_text(json.dumps(metadata))
    state = ConfigParser(stock).get_parsed_content("network_def").state_dict()
    torch.save({key: value * 0 for key, value in state.items()}, folder / "models/model.pt")


@torch.no_grad()
def lungmask_seconds(slices: int) -> float:
    """A pass of lungmask's network, with random weights, at the best of several batch sizes."""
    from lungmask.resunet import UNet

    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True).eval()

    def seconds(count: int, batch_size: int) -> float:
        start = time.perf_counter()
        for batch in torch.rand(count, 1, 256, 256).split(batch_size):
            network(batch)
        return time.perf_counter() - start

    seconds(1, 1)
    return seconds(slices, min((1, 2, 4, 8), key=lambda batch_size: seconds(8, batch_size)))


def plain_training_steps(network: torch.nn.Module, batches: SliceBatches) -> Iterator[None]:
    """Eager single precision with AdamW, on the same decoded slices and crops, augmented one at a time by MONAI."""
    both = ["image", "label"]
    augmentation = transforms.Compose(
        [
            transforms.RandAffined(
                both, batches.crop_size, 1, rotate_range=0.26, translate_range=(25, 50), scale_range=(0.25, 0.25)
            ),
            transforms.RandFlipd(both, 0.5, 1),
            transforms.RandGaussianNoised("image", 0.4, std=0.04),
            transforms.RandScaleIntensityd("image", 0.15, 1),
            transforms.RandAdjustContrastd("image", 1, (0.8, 1.2)),
        ]
    )
    slices = [{key: own.fetch[key](own.z).float() for key in both} for own in batches.slices]
    loader = DataLoader(Dataset(slices, augmentation), batch_size=batches.batch_size, shuffle=True, drop_last=True)
    loss, optimizer = DiceCELoss(sigmoid=True), torch.optim.AdamW(network.parameters())
    while True:
        for batch in loader:
            optimizer.zero_grad()
            loss(network(batch["image"]), batch["label"]).backward()
            optimizer.step()
            yield
