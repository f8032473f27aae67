"""The code and weights that a run, or any run of a search, depends on."""

import io
import itertools
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platform.common.cache import compute_digest, compute_file_digest
from platform.models.backbones import get_weights_digest
from platform.planning.plugins import hash_plugins
from platform.planning.run_config import RunConfig
from platform.provenance.dependencies import CodeFile, hash_modules
from platform.provenance.snapshot import get_method_sources
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

_COMMON_MODULES = ("methods.core.registry", "methods.core.average")
"""The modules that the training loop imports, whatever the method."""
_MAX_LISTED_CHANGES = 3

Digests = Mapping[str, str]


def combine_digests(digests: Digests) -> str:
    """Hash the values of `digests`. Keys are omitted, since a plug-in or weights file may be renamed."""
    return compute_digest(sorted(digests.values()))


def _get_weights_key(settings: RunSettings) -> str:
    return settings.backbone if settings.weights == "default" else settings.weights


def hash_weights(configs: Sequence[RunConfig]) -> dict[str, str]:
    """Return the digests of the pre-trained weights that `configs` use, by timm name, URL or path."""
    backbones = {config.settings.backbone for config in configs}
    sources = {config.settings.weights for config in configs}
    candidates = [
        configs[0].settings.model_copy(update={"backbone": backbone, "weights": weights})
        for backbone, weights in sorted(itertools.product(backbones, sources))
    ]
    candidates += [
        config.get_backbone_settings(backbone=name) for config in configs for name in config.extra_backbones
    ]
    return {
        _get_weights_key(settings_candidate): weights_digest
        for settings_candidate in candidates
        if (weights_digest := get_weights_digest(settings_candidate))
    }


def get_file_digests(
    settings: RunSettings, data_fingerprint: str, document: Mapping[str, Any]
) -> dict[str, Any]:
    """Return digests that replace the settings `data` and `weights`, preferring those in `document`."""
    if not Path(settings.weights).is_absolute():
        return {"data": data_fingerprint}
    recorded = document.get("weights", {}).get(settings.weights)
    return {"data": data_fingerprint, "weights": recorded or compute_file_digest(Path(settings.weights))}


def hash_run(config: RunConfig, data_fingerprint: str, document: Mapping[str, Any]) -> str:
    """Return the digest in the names of a run's directories. `document` is its recorded provenance."""
    provenance_digests = [
        # After --assume-unchanged, the runs keep the names that the revision's first code gave them.
        document.get("earlier_code_digests", [document["code_digest"]])[0],
        combine_digests(document["weights"]),
        document.get("revision", 1),
    ]
    digests = get_file_digests(config.settings, data_fingerprint, document)
    return config.hash_identity(digests | {"provenance": provenance_digests})


def collect_code(configs: Sequence[RunConfig]) -> dict[str, CodeFile]:
    """Return the files of `methods/`, plug-ins and local modules that `configs` depend on, by path."""
    classes = {
        base for config in configs for component in config.method.components for base in component.__mro__
    }
    names = {vars(base)["name"] for base in classes if "name" in vars(base)}
    files = hash_modules([*_COMMON_MODULES, *(base.__module__ for base in classes)], get_method_sources())
    names |= {name for config in configs for name in (config.settings.backbone, config.settings.objective)}
    for path, file in hash_plugins(names):
        if files.setdefault(path, file) != file:  # two plug-ins with one file name
            files[f"{file.digest}/{path}"] = file
    return dict(sorted(files.items()))


def _describe_changed_keys(stored: Digests, current: Digests) -> str | None:
    if combine_digests(stored) == combine_digests(current):
        return None
    # An edit that adds or removes an import is named, rather than the modules that come and go with it.
    edited = [key for key in current if key in stored and stored[key] != current[key]]
    keys = edited or sorted(stored.keys() ^ current.keys())
    hidden_count = len(keys) - _MAX_LISTED_CHANGES
    return ", ".join(keys[:_MAX_LISTED_CHANGES]) + (f" and {hidden_count} more" if hidden_count > 0 else "")


@dataclass(frozen=True)
class Provenance:
    files: dict[str, CodeFile]
    weights: dict[str, str] | None
    """None in a dry run, which must not download them."""

    @classmethod
    def collect(cls, configs: Sequence[RunConfig], with_weights: bool = True) -> "Provenance":
        return cls(collect_code(configs), hash_weights(configs) if with_weights else None)

    @property
    def code(self) -> dict[str, str]:
        return {path: file.digest for path, file in self.files.items()}

    @property
    def code_digest(self) -> str:
        return combine_digests(self.code)

    def to_document(self) -> dict[str, Any]:
        return {"code_digest": self.code_digest, "code": self.code, "weights": self.weights or {}}

    def describe_changes(self, stored: Mapping[str, Any]) -> list[str]:
        """Return a phrase for each of code and weights that differs from the document `stored`."""
        code = _describe_changed_keys(stored["code"], self.code)
        weights = self.weights is not None and _describe_changed_keys(stored["weights"], self.weights)
        changes = {f"the code changed in {code}": code, f"the weights {weights} changed": weights}
        return [text for text, keys in changes.items() if keys]

    def check_weights_file(self, settings: RunSettings) -> None:
        """Raise if the file that `settings` names is no longer the one that was recorded."""
        expected = (self.weights or {}).get(settings.weights)
        if expected and Path(settings.weights).is_absolute() and get_weights_digest(settings) != expected:
            raise UserError(
                f"The weights file {settings.weights} changed while the command was running. "
                "Restore it, and the same command continues from here."
            )

    def create_archive(self) -> bytes:
        """Return the source files as a zip archive."""
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for path, file in self.files.items():
                archive.writestr(path, file.content)
        return buffer.getvalue()
