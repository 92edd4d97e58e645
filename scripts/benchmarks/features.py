"""Each feature through each interface that offers it, on a small and a large input."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.inputs import Inputs, write_interpolated
from benchmarks.timing import Row, lesionseg, monai_bundle, race, run, warm_seconds
from label_server import serving
from monai_lesionseg import Segmenter, evaluate, measure_mask, predict
from monai_lesionseg.choices import DEFAULT_NETWORKS, SHIPPED_TASKS
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.sides import dividing_columns
from monai_lesionseg.transforms.lobes import find_lobes
from monai_lesionseg.workflows.configs import ROOT, Bundle
from monai_lesionseg.workflows.export import export
from monai_lesionseg.workflows.training import prepare


def features(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """Whole processes, once each, and warm calls in Python."""

    def row(
        name: str,
        call: Callable[[Path], Any],
        cli: Sequence[object],
        bundle: Sequence[object] = (),
        output: str = "out",
    ) -> Row:
        return {
            "": name,
            "Python": f"{warm_seconds(call, repeats, output):.2f} s",  # First, since it fills the cache.
            "Command line": run(lesionseg(*cli), output) if cli else "",
            "monai.bundle": run(bundle, output) if bundle else "",
        }

    for task in SHIPPED_TASKS:
        for size, path in inputs.small_and_large(task).items():
            yield row(
                f"predict {task}, {size}",
                partial(predict, path, task=task),
                ["predict", path, "--task", task],
                _root_bundle(task, ["inference.json"], "--input", path),
            )
    for size, scan in inputs.small_and_large("ct").items():
        mask = Path(str(predict(scan, inputs.folder / "masks")[0].mask_path))
        bundle = _root_bundle("ct", ["inference.json"], "--input", scan, "--mask", mask)
        yield row(f"measure, {size}", partial(measure_mask, scan, mask), ["measure", scan, mask], bundle)
        yield row(f"report, {size}", Segmenter()(scan, mask=mask).save, [])
    for size, series in {
        "1 slice": min((inputs.data / "ct-dicom/single-slices").iterdir()),
        "133 slices": inputs.series,
    }.items():
        bundle = _root_bundle("ct", ["inference.json"], "--input", series, "--dicom", True)
        yield row(f"DICOM SEG, {size}", partial(predict, series, dicom=True), ["predict", series, "--dicom"], bundle)
    for task in ("polyp", "cxr", "ct"):
        data = inputs.dataset(task)
        yield row(f"prepare {task}", partial(prepare, data), ["prepare", data], output="datalist.json")
        yield row(
            f"evaluate {task} on val",
            partial(evaluate, data, task=task, split="val"),
            ["evaluate", data, "--task", task, "--split", "val"],
            _root_bundle(task, ["inference.json", "evaluate.json"], "--dataset_dir", data, "--split", "val"),
        )
    for name in ("model.onnx", "model.ts"):
        yield row(f"export {name}", export, ["export"], output=name)


def follow_up(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """``change`` beside ``predict`` on one patient's two scans at 260 slices, and the time of all figures of one."""
    before, after = (
        write_interpolated(
            inputs.data / f"ct/images/radiopaedia_10_85902_{n}.nii.gz", 260, inputs.folder / f"{n}.nii.gz"
        )
        for n in (1, 3)
    )
    result = Segmenter()(before)
    scan, mask = result.scan, result.axial_mask
    boundary = dividing_columns(scan.voxels, mask)

    def measure(_: Path) -> None:
        lobe_map = find_lobes(scan, mask, boundary, None).map
        measure_chest(scan.voxels, mask, boundary, scan.grid.voxel_ml, lobe_map=lobe_map)

    yield {"": "All figures, with lobes and densities", "Time": f"{warm_seconds(measure, repeats):.2f} s"}
    commands = {"predict": lesionseg("predict", before), "change": lesionseg("change", before, after)}
    yield from ({"": name, "Time": usage} for name, usage in race(commands, repeats).items())


def label(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """A warm /infer of a real MONAI Label server. The first call installs it."""
    home = inputs.folder / "label"
    (home / "studies").mkdir(parents=True)
    cases = {task: inputs.small_and_large(task) for task in SHIPPED_TASKS}
    for path in (path for own in cases.values() for path in own.values()):
        shutil.copy(path, home / "studies")
    peers.write_stock_label_bundle(home / "bundles/stock")
    models = {"stock": "ct"} | {f"{task}_{DEFAULT_NETWORKS[task]}": task for task in SHIPPED_TASKS}
    with serving(home, home / "studies", SHIPPED_TASKS) as server:

        def infer(model: str, image: Path, _: Path) -> None:
            server.ask("POST", f"/infer/{model}", params={"image": image.name.partition(".")[0], "output": "all"})

        for model, task in models.items():
            small, large = (warm_seconds(partial(infer, model, path), repeats) for path in cases[task].values())
            yield {"": model, "Small": f"{small:.2f} s", "Large": f"{large:.2f} s"}


def _root_bundle(task: str, configs: Sequence[str], *arguments: object) -> list[object]:
    files = [*(ROOT / "configs" / name for name in configs), *Bundle.choose(task).overlays]
    return monai_bundle(files, "--bundle_root", ROOT, *arguments)
