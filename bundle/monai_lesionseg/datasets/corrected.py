"""The corrected cases of a folder that ``predict`` and ``measure`` wrote, as a data set."""

from pathlib import Path

from monai_lesionseg.datasets.case import Case, MaskFile
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.case_folder import CaseFolder
from monai_lesionseg.io.discovery import is_present
from monai_lesionseg.io.region_names import CHEST_NAMES
from monai_lesionseg.io.register import REGISTER, Register


def read_corrected(root: Path) -> list[Case] | None:
    """The cases with a corrected mask. Those that were only predicted would teach a network nothing but its errors."""
    if not (root / REGISTER).exists():
        return None
    cases, labels = [], {str(value): name for value, name in CHEST_NAMES.items()}
    for name, entry in Register.of(root).cases.items():
        if (mask := CaseFolder(root / name).correction) is None:
            continue
        if not is_present(Path(entry.path)):
            raise InputError(
                f"{root / name}: its scan is no longer at {entry.path}. Run predict on it where it is now."
            )
        columns = {key.lower(): value for key, value in (entry.tags | entry.columns).items()}
        patient = columns.get("patient") or columns.get("patientid") or name
        rescale = (given[0], given[1]) if (given := entry.options.get("rescale")) else None
        cases.append(
            Case(name, patient, Path(entry.path), (MaskFile(mask, labels),), rescale=rescale, series=entry.series)
        )
    if not cases:
        raise InputError(f"{root}: none of its cases is corrected. Edit a mask.nii.gz, or use lesionseg measure.")
    return cases
