"""The two networks. They depend on torch alone."""

from monai_lesionseg.networks.msdcanet import MSDCANet
from monai_lesionseg.networks.mslunet import MSLUnet

__all__ = ["MSDCANet", "MSLUnet"]

# MONAI resolves a bare `_target_: MSLUnet` among the classes that call an imported `monai*` module their home.
# The top package is the only one that is certain to be imported.
MSDCANet.__module__ = MSLUnet.__module__ = "monai_lesionseg"
