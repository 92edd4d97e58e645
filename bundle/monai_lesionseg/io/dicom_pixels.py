"""The pixels of one DICOM file."""

from collections.abc import Iterator

import imagecodecs
import numpy as np
from pydicom import Dataset, encaps, uid

from monai_lesionseg.errors import InputError

# These release the GIL, and raise on damaged data where GDCM would end the process.
_DECODERS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.UID("1.2.840.10008.1.2.4.57"): "jpeg8_decode",  # JPEG Lossless; its name differs in pydicom 2
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEG2000: "jpeg2k_decode",
    **{uid.UID(f"1.2.840.10008.1.2.4.{n}"): "jpeg2k_decode" for n in (201, 202, 203)},  # High-Throughput JPEG 2000
}
_END_OF_IMAGE = b"\xff\xd9"


def stored_frames(name: object, dataset: Dataset) -> Iterator[np.ndarray]:
    """Each frame's stored values, with their sign, before any rescale or change of colour space."""
    if "PixelData" not in dataset:
        raise InputError(f"{name}: the file is truncated: it has no pixels. Export the series again.")
    count, samples = int(dataset.get("NumberOfFrames") or 1), dataset.get("SamplesPerPixel", 1)
    shape = (dataset.Rows, dataset.Columns, samples)[: 2 + (samples > 1)]
    if hasattr(dataset, "pixel_array_options"):  # Unlike pydicom 2, version 3 would turn YBR into RGB.
        dataset.pixel_array_options(raw=True)
    decoder = _DECODERS.get(dataset.file_meta.TransferSyntaxUID)
    frames = _decoded(name, dataset, decoder, count, shape) if decoder else dataset.pixel_array.reshape(count, *shape)
    for frame in frames:
        # Only the low BitsStored bits count, and JPEG hands a signed value over as if it had no sign.
        spare = 8 * frame.itemsize - dataset.BitsStored
        values = frame.astype(f"{'i' if dataset.PixelRepresentation else 'u'}{frame.itemsize}", copy=False)
        yield (values << spare) >> spare if spare > 0 else values


def _decoded(name: object, dataset: Dataset, decoder: str, count: int, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    if hasattr(encaps, "generate_frames"):
        streams = encaps.generate_frames(dataset.PixelData, number_of_frames=count)
    else:  # pydicom 2, which MONAI Label needs
        streams = encaps.generate_pixel_data_frame(dataset.PixelData, count)
    for stream in streams:
        if _END_OF_IMAGE not in stream[-16:]:  # libjpeg would fill in the rest without a word.
            raise InputError(f"{name}: its compressed pixels are truncated. Export the series again.")
        out = np.empty(shape, f"u{dataset.BitsAllocated // 8}")
        # With `out`, a stream that claims another size than the header is refused, not allocated.
        yield getattr(imagecodecs, decoder)(stream, out=out.data.cast("B")).reshape(out.shape)
