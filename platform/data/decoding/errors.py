"""Errors for image files that cannot be used, whichever library opened them."""

import math
from pathlib import Path

from search_spaces.errors import UserError

MAX_BANDS = 4


class UnreadableImageError(UserError):
    """One file cannot be decoded. Training and `predict` name it and continue with the others."""


def check_band_count(path: Path, band_count: int) -> None:
    if band_count > MAX_BANDS:
        raise UnreadableImageError(
            f"{path} has {band_count} channels. Save the one, or the three, to be used."
        )


def check_single_page(
    path: Path | str, page_count: int, first_size: tuple[int, int], second_size: tuple[int, int]
) -> None:
    """Raise UnreadableImageError unless the second page is a thumbnail or a pyramid level of the first."""
    if 2 * math.prod(second_size) > math.prod(first_size):
        raise UnreadableImageError(
            f"{path} has {page_count} pages, and an image has one. Save the page to use, or a projection "
            "of all pages, as a file of its own."
        )
