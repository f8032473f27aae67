"""The pictures that runs saved, with one row per arm."""

import base64
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from analysis.document.formatting import capitalize_first
from analysis.document.page import PictureGrid
from analysis.results.files import read_file
from analysis.results.study import Cell


@dataclass
class PictureGallery:
    remaining_bytes: int = 6_000_000
    """The remaining budget for embedded pictures. Later ones are linked from the run directories."""

    def create_grids(self, cell: Cell) -> list[PictureGrid]:
        directory = cell.study.directory
        grids: dict[str, PictureGrid] = {}
        for arm, runs in cell.finished.items():
            for run in runs["run"].dropna()[:1]:
                for path in sorted((directory / run / "pictures").glob("*.png")):
                    if path.stem not in grids:
                        caption = f"{read_file(path, _read_description)} From each arm's first finished seed."
                        grids[path.stem] = PictureGrid(
                            capitalize_first(path.stem.replace("_", " ")), caption, {}
                        )
                    link = quote(f"../{run}/pictures/{path.name}")
                    grids[path.stem].sources[arm] = self._embed_file(path) or link
        return list(grids.values())

    def _embed_file(self, path: Path) -> str | None:
        if (size := path.stat().st_size) > self.remaining_bytes:
            return None
        self.remaining_bytes -= size
        return encode_data_uri(path.read_bytes())


def _read_description(path: Path) -> str:
    """Return the caption in the PNG's `Description` text chunk."""
    with Image.open(path) as picture:
        return picture.info.get("Description", "")


def encode_data_uri(content: bytes, image_format: str = "png") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
