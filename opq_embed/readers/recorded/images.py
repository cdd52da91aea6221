"""Image files, fitted to the model's input."""

from __future__ import annotations

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import IMAGES, SampleFormat
from opq_embed.progress import Progress
from opq_embed.readers.files import check_file
from opq_embed.readers.recorded.pixels import Pixels
from opq_embed.readers.recorded.recording import Recording, counted, only_shape
from opq_embed.readers.recorded.spool import Spool, SpooledArray

_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")  # some of Pillow's others run programs
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_AT_ONCE = 32
_MOST_THREADS = 4  # each may hold a whole photograph
_DRAFT_MARGIN = 4  # a JPEG decodes far faster at a fraction of its size, and this much of it is still plenty


def read(files: list[Path], shapes: list[Shape], format: SampleFormat, progress: Progress) -> Recording:
    shape = only_shape(shapes, IMAGES)
    pixels, crops = Pixels.of(shape, format), format.resize == "crop"
    spool, resized, greys = Spool(np.uint8, pixels.channels, pixels.height * pixels.width), 0, 0
    with (
        warnings.catch_warnings(action="ignore"),  # Pillow's, of odd metadata
        ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool,
    ):
        for start in progress(range(0, len(files), _AT_ONCE), "Reading the images"):
            some = files[start : start + _AT_ONCE]
            for picture, was_resized in pool.map(lambda path: _decode(path, pixels, crops), some):
                spool.write(picture)
                resized += was_resized
                greys += picture.ndim == 3 and np.array_equal(picture[..., 0], picture[..., 2])
    spool.cut(0)
    colors = "grey" if pixels.channels == 1 else "".join("RGBA"[place] for place in pixels.order)
    note = f"Read {counted(len(files), 'image')} as {colors}"
    note += f" from {pixels.levels.min():.3g} to {pixels.levels.max():.3g}"
    note += f" ({greys:,} had no colour)" if greys and pixels.channels > 1 else ""
    if resized:
        note += (
            f", and {'cropped' if crops else 'stretched'} {resized:,} to {pixels.width} by {pixels.height}"
        )
    return Recording((SpooledArray(spool, shape, pixels.real),), files, [1] * len(files), f"{note}.")


def _decode(path: Path, pixels: Pixels, crops: bool) -> tuple[np.ndarray, bool]:
    """The bytes, and whether the picture had another size."""
    check_file(path)
    size = pixels.width, pixels.height
    try:
        with Image.open(path, formats=_DECODERS) as opened:
            opened.draft(None, (_DRAFT_MARGIN * max(size),) * 2)
            is_deep = opened.mode[0] in "IF"
            image = ImageOps.exif_transpose(opened).convert(_MODES[pixels.channels])  # as a viewer shows it
    except Exception as error:  # the decoders raise many kinds on a damaged file
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path}: cannot read this image ({cause}). Remove it, or save it again.") from None
    if is_deep:  # Pillow clips these at 255, and a sensor seldom fills their range
        raise InputError(
            f"{path}: its pixels have over 8 bits. Save 8-bit images, or real values as a .npy file."
        )
    if pixels.height == 1:
        if image.width * image.height != pixels.width:
            raise InputError(
                f"{path}: it is {image.width} by {image.height}, and the model takes a flat list of "
                f"{pixels.width:,} values, which gives no size. Resize the images to as many pixels."
            )
    elif image.size != size:
        smooth = Image.Resampling.BILINEAR
        return np.asarray(ImageOps.fit(image, size, smooth) if crops else image.resize(size, smooth)), True
    return np.asarray(image), False
