"""The versions of Python, the libraries and semisweep's own training code in this process."""

import functools
from importlib import metadata

import platform
from platform.common.cache import compute_digest
from platform.provenance.snapshot import CODE_ROOT, LIBRARIES
from platform.provenance.syntax import hash_statements, parse_statements

_TRAINING_PACKAGES = ("augment", "models", "training")


@functools.cache
def get_versions() -> dict[str, str]:
    """Return the versions by name. Cached, since an upgrade does not affect loaded libraries."""
    names = ("semisweep", *LIBRARIES, "pillow")
    installed = {name: found.version for name in names for found in metadata.distributions(name=name)}
    paths = [
        path for name in _TRAINING_PACKAGES for path in (CODE_ROOT / "platform" / name).rglob("[a-z]*.py")
    ]
    training_code = compute_digest(
        sorted(hash_statements(parse_statements(path.read_bytes())) for path in paths)
    )
    return {"python": platform.python_version(), **installed, "training code": training_code[:8]}
