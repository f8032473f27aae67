"""Image file formats: which files are images, and their samples at the depth that they were saved in."""

import functools
import io
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from platform.data.decoding.errors import UnreadableImageError, check_single_page
from search_spaces.errors import UserError

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of phone cameras."""
_MAX_CONCURRENT_PIXELS = 40_000_000
_LARGE_IMAGE_LOCK = threading.Lock()
"""Held while an image above `_MAX_CONCURRENT_PIXELS` is in memory, to bound the use of a thread pool."""
_UNDECODED_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow identifies these, but has no decoder or, for EPS, runs Ghostscript on the file."""
_TIFF_SUFFIXES = (".tif", ".tiff")
_UNSIGNED, _SIGNED = 1, 2  # values of TIFF's SampleFormat
_MIN_ALPHA_MASK_FRACTION = 0.9


@dataclass(frozen=True)
class EncodedImage:
    """The bytes of an image file that a container holds."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        return ".tif" if self.content.startswith((b"II", b"MM")) else ""


ImageFile = Path | EncodedImage


@dataclass(frozen=True)
class Samples:
    """An image that is not 8-bit unsigned."""

    values: np.ndarray
    """(height, width, 1 or 3), upright, in the file's data type."""
    alpha: np.ndarray | None = None
    """(height, width), uint8."""


@functools.cache
def load_image_suffixes() -> frozenset[str]:
    """Register Pillow's plug-ins, and return the lower-case suffixes of the formats that they decode."""
    with suppress(ModuleNotFoundError):  # a source tree can run on a GPU image that lacks it
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `open_image` refuses such a file
    extensions = Image.registered_extensions()
    formats = Image.OPEN.keys() - _UNDECODED_FORMATS
    return frozenset(
        {".heic", ".heif", ".mpo", *(key for key, name in extensions.items() if name in formats)}
    )


def has_image_suffix(path: Path | str) -> bool:
    return os.path.splitext(path)[1].lower() in load_image_suffixes()  # noqa: PTH122


def _check_pixel_count(path: ImageFile, pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels. Shrink it, or cut it into patches.")


def _open_with_pillow(path: ImageFile) -> Image.Image:
    return Image.open(path if isinstance(path, Path) else io.BytesIO(path.content))


@contextmanager
def _provide_path(image: ImageFile) -> Iterator[Path]:
    """Yield a path with the bytes of `image`, for the readers that take no buffer."""
    if isinstance(image, Path):
        yield image
        return
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, f"image{image.suffix}")).write_bytes(image.content)
        try:
            yield path
        except UserError as error:
            raise type(error)(str(error).replace(str(path), image.name)) from None


@contextmanager
def open_image(path: ImageFile) -> Iterator[Image.Image]:
    """Open `path` with Pillow. An error in the block is raised as UnreadableImageError."""
    load_image_suffixes()
    try:
        with _open_with_pillow(path) as image:
            _check_pixel_count(path, image.width * image.height)
            if image.format in _UNDECODED_FORMATS:
                raise ValueError(f"the {image.format} format is not supported")
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError:
        _check_pixel_count(path, MAX_PIXELS + 1)
    except Exception as error:  # each format's reader, and damaged EXIF, raise different exception types
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise UnreadableImageError(f"{path} cannot be read as an image: {reason}.") from error


def is_high_depth_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_altered_by_pillow(image: Image.Image) -> bool:
    """Return whether Pillow would keep only the high byte of each sample, or mistake its sign."""
    if isinstance(image, PngImagePlugin.PngImageFile):
        return not is_high_depth_mode(image) and str(image.tile[0].args).endswith(";16B")
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    bits = image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    sample_format = image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (_UNSIGNED,))[0]
    if is_high_depth_mode(image):
        is_white_zero = image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return is_white_zero or (bits, sample_format) == (32, _UNSIGNED)
    return bits > 8 or sample_format == _SIGNED


def _check_tiff_pages(path: ImageFile, image: Image.Image) -> None:
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.is_animated:
        return
    mode, size = image.mode, image.size
    # A second page that Pillow cannot describe is an attachment, such as a mask.
    with suppress(SyntaxError, TypeError, EOFError), _open_with_pillow(path) as pages:
        pages.seek(1)
        if pages.mode == mode:
            check_single_page(str(path), image.n_frames, size, pages.size)


def _is_alpha_mask(band: np.ndarray, opaque: int) -> bool:
    """Return whether a TIFF's extra band is transparency: opaque or transparent nearly everywhere.

    The ExtraSamples tag cannot tell, since Pillow and libvips mark an infrared band as alpha.
    """
    opaque_count, transparent_count = (int(np.count_nonzero(band == value)) for value in (opaque, 0))
    return opaque_count > 0 and opaque_count + transparent_count >= _MIN_ALPHA_MASK_FRACTION * band.size


def _read_with_pillow(image: Image.Image) -> Image.Image | Samples:
    file_format, image = image.format, ImageOps.exif_transpose(image)
    if is_high_depth_mode(image):
        values = np.asarray(image)[..., None]
        is_signed = file_format == "FITS" and image.mode == "I;16"  # which Pillow reads as unsigned
        return Samples(values.astype(np.int16) if is_signed else values)
    has_extra_band = file_format == "TIFF" and image.mode in ("LA", "RGBA")
    if has_extra_band and not _is_alpha_mask(np.asarray(image.getchannel("A")), 255):
        return image.convert(image.mode.removesuffix("A"))
    return image


def _read_with_libvips(path: Path) -> Image.Image | Samples:
    from platform.data.decoding import libvips

    image = libvips.open_with_libvips(path)
    libvips.check_libvips_pages(path, image)
    _check_pixel_count(path, image.width * image.height)
    with libvips.convert_libvips_errors(path):
        values, alpha = np.atleast_3d(libvips.select_color_bands(image).numpy()), None
        if image.format == "ushort" and image.bands in (2, 4) and image.interpretation != "cmyk":
            band = image[image.bands - 1].numpy()
            if image.get("vips-loader") == "pngload" or _is_alpha_mask(band, 65535):
                alpha = (band >> 8).astype(np.uint8)
    if values.dtype == np.uint8:
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return Samples(values, alpha)


def find_numpy_tiff_size(path: Path) -> tuple[int, int] | None:
    """Return the size of a TIFF that only tifffile reads, and None for any other file."""
    if path.suffix.lower() not in _TIFF_SUFFIXES:
        return None
    from platform.data.decoding.numpy_tiff import read_numpy_tiff_size

    return read_numpy_tiff_size(path)


def _read_without_pillow(path: Path) -> Image.Image | Samples:
    if not (size := find_numpy_tiff_size(path)):
        return _read_with_libvips(path)
    from platform.data.decoding.numpy_tiff import read_numpy_tiff

    _check_pixel_count(path, size[0] * size[1])
    return Samples(read_numpy_tiff(path))


@contextmanager
def _open_for_exact_read(path: ImageFile) -> Iterator[Image.Image | None]:
    """Yield the file as Pillow opens it, or None if Pillow cannot read its samples exactly."""
    try:
        with open_image(path) as image:
            _check_tiff_pages(path, image)
            if not _is_altered_by_pillow(image):
                yield image
                return
    except UnreadableImageError as error:
        if (
            not isinstance(error.__cause__, UnidentifiedImageError)
            or path.suffix.lower() not in _TIFF_SUFFIXES
        ):
            raise
    yield None


@contextmanager
def read_image(path: ImageFile, min_size: int | None = None) -> Iterator[Image.Image | Samples]:
    """Yield the upright image: a Pillow image if it is 8-bit unsigned, and otherwise its samples.

    A JPEG may be decoded at a reduced size, with a width and height of at least `min_size`.
    """
    with _open_for_exact_read(path) as image:
        if image is None:
            with _provide_path(path) as file_path:
                content = _read_without_pillow(file_path)
            yield content
            return
        if min_size:
            image.draft(None, (min_size, min_size))
        with _LARGE_IMAGE_LOCK if image.width * image.height > _MAX_CONCURRENT_PIXELS else nullcontext():
            yield _read_with_pillow(image)


def read_image_size(path: ImageFile) -> tuple[int, int]:
    """Return the width and the height after EXIF rotation, from the file's header."""
    with _open_for_exact_read(path) as image:
        if image is not None:
            # For a PNG, `getexif` would decode the pixels. Pillow has already rotated a TIFF's size.
            has_exif = "exif" in image.info and image.format != "TIFF"
            is_transposed = has_exif and image.getexif().get(0x0112) in (5, 6, 7, 8)
            return (image.height, image.width) if is_transposed else image.size
    from platform.data.decoding.libvips import open_with_libvips

    with _provide_path(path) as file_path:
        if size := find_numpy_tiff_size(file_path):
            return size
        header = open_with_libvips(file_path)
        return header.width, header.height


def may_be_high_depth(path: ImageFile) -> bool:
    """Return False if the file's header shows that it is 8-bit unsigned."""
    with _open_for_exact_read(path) as image:
        return image is None or is_high_depth_mode(image)
