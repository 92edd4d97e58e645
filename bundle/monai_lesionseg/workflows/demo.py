"""``lesionseg demo``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.hounsfield import LUNG_WINDOW
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.reports.views import View, encode
from monai_lesionseg.workflows.cohort import predict
from monai_lesionseg.workflows.cohort_results import CaseResult


@dataclass(frozen=True)
class Demo:
    true_ratio: float
    result: CaseResult
    overlay: Path

    def __str__(self) -> str:
        return (
            "This scan is synthetic: a generated chest phantom, which says nothing about accuracy on patients.\n"
            f"True infection ratio:      {self.true_ratio:.1%}\n"
            f"Predicted infection ratio: {self.result.infection_ratio:.1%}\n"
            f"Overlay: {self.overlay}\n"
            f"Report:  {self.result.folder}/report.html"
        )


def demo(output: PathLike) -> Demo:
    """Run the shipped weights on a phantom whose ratio is known."""
    phantom, scan = chest_phantom(), Path(output) / "input/synthetic-phantom.nii.gz"
    OutputFolder(scan.parent, "demo").replace(
        {scan.name: encode_nifti(phantom.grid.from_axial(phantom.hu), phantom.grid)}
    )
    (result,) = predict(scan, output)
    if result.mask_path is None:
        raise InputError(result.message)

    mask = read_image(result.mask_path).voxels
    z = np.count_nonzero(phantom.mask == INFECTION, axis=(1, 2)).argmax()
    picture = View.of(phantom.hu[z], mask[z], phantom.grid.spacing[1:].tolist(), LUNG_WINDOW).overlay()
    overlay = Path(output) / "overlay.png"
    OutputFolder(overlay.parent, "demo").replace({overlay.name: encode(picture, "PNG")})
    return Demo(phantom.ratio, result, overlay)
