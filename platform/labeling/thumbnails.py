"""Thumbnails for the labeling page."""

import base64
import io
from collections.abc import Sequence

from PIL import Image

from platform.data.decoding.containers import iter_image_data, read_size
from platform.data.decoding.decoder import decode_image
from platform.data.decoding.intensity import IntensityRange
from platform.data.listing import DataSource

_MAX_THUMBNAIL_SIZE = 320


def create_thumbnails(
    source: DataSource, rows: Sequence[int], intensity_range: IntensityRange | None
) -> dict[int, str]:
    """Return a JPEG data URI for each row, decoded as for training but in its original aspect ratio."""
    size, thumbnails = min(source.image_size, _MAX_THUMBNAIL_SIZE), {}
    for row, data in iter_image_data(source.read_listing().images, rows):
        original_size = read_size(data)
        width, height = (max(1, size * length // max(original_size)) for length in original_size)
        image = Image.fromarray(decode_image(data, size, 3, intensity_range)).resize((width, height))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
        thumbnails[row] = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return thumbnails
