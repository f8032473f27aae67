"""An actor on the driver's machine that serves cached files and checkpoints, so nodes need no shared disk."""

import asyncio
from pathlib import Path

from platform.common.atomic_io import write_file

_CHUNK_BYTES = 2**25


class FileServer:
    def __init__(self, cache_directory: Path) -> None:
        self._cache_directory, self._is_checkpoint_requested = cache_directory, False

    async def list_cache_entry(self, entry: str) -> list[str]:
        """Return the file names in a cache entry, or none if it is missing."""
        return [path.name for path in (self._cache_directory / entry).glob("*")]

    async def read_cache_chunk(self, path: str, offset: int) -> bytes:
        with (self._cache_directory / path).open("rb") as file:
            file.seek(offset)
            return await asyncio.to_thread(file.read, _CHUNK_BYTES)

    async def read_checkpoint(self, path: Path) -> bytes | None:
        return await asyncio.to_thread(path.read_bytes) if path.exists() else None

    async def write_checkpoint(self, path: Path, content: bytes) -> None:
        await asyncio.to_thread(write_file, path, content)

    async def request_checkpoints(self) -> None:
        """Ask every job to save a checkpoint and suspend, because the sweep is shutting down."""
        self._is_checkpoint_requested = True

    async def is_checkpoint_requested(self) -> bool:
        return self._is_checkpoint_requested
