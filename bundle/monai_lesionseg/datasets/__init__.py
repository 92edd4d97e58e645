"""From a data set's folder layout to a datalist."""

from monai_lesionseg.datasets.datalist import encode_datalist, load_split, read_cases

__all__ = ["encode_datalist", "load_split", "read_cases"]
