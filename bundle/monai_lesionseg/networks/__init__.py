"""The two networks. They depend on torch alone."""

from monai_lesionseg.networks.msdcanet import MSDCANet
from monai_lesionseg.networks.mslunet import MSLUnet

__all__ = ["MSDCANet", "MSLUnet"]
