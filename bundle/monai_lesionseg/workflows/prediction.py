"""``predict`` and ``measure``: fronts to ``inference.json``."""

from collections.abc import Sequence
from pathlib import Path

from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.workflows.configs import Bundle, as_path, resolve
from monai_lesionseg.workflows.results import Results


def predict(
    inputs: Paths,
    output: PathLike,
    *,
    task: str | None = None,
    network: str | None = None,
    bundle: PathLike | None = None,
    device: str = "auto",
    runtime: str = "auto",
    tile: bool = False,
    tta: bool = False,
    ensemble: bool = False,
    rescale: tuple[float, float] | None = None,
    lung_mask: PathLike | None = None,
    lobes: PathLike | None = None,
    tags: Sequence[str] = (),
    dicom: bool = False,
) -> Results:
    """Segment and measure scans, as ``lesionseg predict`` does, whose options these are.

    A case that fails is among the results, with its message.

    Raises:
        InputError: if an option, the bundle or the output folder cannot be used.

    Example:
        ``predict("scan.nii.gz", "out")[0].infection_ratio``
    """
    chosen = Bundle.choose(task, network, bundle)
    parser = chosen.open(
        "inference.json",
        input=as_paths(inputs),
        output_dir=Path(output),
        device=device,
        runtime=runtime,
        tile=tile,
        tta=tta,
        partners=chosen.partners() if ensemble else None,
        rescale=rescale,
        lung_mask=as_path(lung_mask),
        lobes=as_path(lobes),
        tags=tuple(tags),
        dicom=dicom,
    )
    return resolve(parser, "results")


def measure_mask(
    image: PathLike,
    mask: PathLike,
    output: PathLike,
    *,
    rescale: tuple[float, float] | None = None,
    lobes: PathLike | None = None,
    tags: Sequence[str] = (),
    dicom: bool = False,
) -> Results:
    """Write the report of a chest CT from a given mask: 1 left lung, 2 right lung, 3 infection."""
    parser = Bundle.choose().open(
        "inference.json",
        input=Path(image),
        mask=Path(mask),
        output_dir=Path(output),
        rescale=rescale,
        lobes=as_path(lobes),
        tags=tuple(tags),
        dicom=dicom,
    )
    return resolve(parser, "measured")
