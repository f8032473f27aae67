"""Validates `--address` without Ray, which would retry a wrong one for minutes."""

import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

from search_spaces.errors import UserError


def resolve_address(address: str | None, output_directory: Path) -> str | None:
    """Return the address to join, or None for a local Ray. Under `ray job submit`, the job's cluster."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        if "working_dir_files" in output_directory.resolve().parts:
            raise UserError("Ray deletes a job's working directory afterwards. Give --out an absolute path.")
        address = address or "auto"
    if address in (None, "local", "auto"):
        return None if address == "local" else address
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UserError(
            f"--address takes the head's HOST:PORT or auto, not {address!r}. "
            "Run the sweep on a node of the cluster, or send it there with `ray job submit`."
        )
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise UserError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
    return address
