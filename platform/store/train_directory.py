"""The directory that `train` writes: one run, and its checkpoints until it ends."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from platform.common.atomic_io import PARTIAL_SUFFIX, read_csv
from platform.common.console import console
from platform.common.output_files import INVENTORY_FILE_NAME, back_up_outputs
from platform.data.dataset import Dataset
from platform.data.splits import create_split
from platform.models.serialization import CONFIG_FILE, MODEL_FILE, PROVENANCE_FILE
from platform.planning.run_config import RunConfig
from platform.store.run_provenance import Provenance
from search_spaces.errors import UserError
from search_spaces.settings import FINGERPRINTED_SETTINGS

CHECKPOINT_DIRECTORY_NAME = "checkpoints"


def _is_unused_directory(directory: Path) -> bool:
    """Return whether `directory` holds only files that an interrupted `train` leaves."""
    checkpoints = set(directory.glob(f"{CHECKPOINT_DIRECTORY_NAME}/{'[0-9a-f]' * 8}"))
    temporary_paths = {
        directory / INVENTORY_FILE_NAME,
        *directory.glob("backup-[0-9]*/"),
        *(path.parent for path in checkpoints),
        *checkpoints,
    }
    paths = [*directory.glob("*"), *directory.glob(f"{CHECKPOINT_DIRECTORY_NAME}/*")]
    return all(path in temporary_paths or path.suffix == PARTIAL_SUFFIX for path in paths)


def _has_same_settings(stored: Any, config: RunConfig) -> bool:
    """Compare a stored config.yaml with `config`. A setting that it lacks must have its default."""
    match stored:
        case {"method": config.method.name, "seed": config.seed, "settings": dict(settings)}:
            values = config.values | {key: settings.get(key) for key in FINGERPRINTED_SETTINGS}
            return settings.items() <= values.items() and config.get_non_default_keys() <= settings.keys()
    return False


def _read_provenance(directory: Path) -> Mapping[str, Any] | None:
    return (
        json.loads((directory / PROVENANCE_FILE).read_bytes())
        if (directory / PROVENANCE_FILE).is_file()
        else None
    )


def check_train_directory(directory: Path, config: RunConfig, dataset: Dataset) -> None:
    """Create `directory`. Raise unless it is unused, or holds a run of the same settings on the same data."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if _is_unused_directory(directory):
            return
        config_path = directory / CONFIG_FILE
        if not (
            config_path.is_file() and _has_same_settings(yaml.safe_load(config_path.read_bytes()), config)
        ):
            raise UserError(f"{directory} already holds other files or settings. Choose another --out.")
        # Release 0.1.0 recorded the fingerprint only within the digest of the split.
        stored_splits = {row["split"] for row in read_csv(directory / "results.csv")} - {""}
        stored_fingerprint = (_read_provenance(directory) or {}).get("data", dataset.fingerprint)
    except (OSError, KeyError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"{directory} cannot be used for the run: {error}.") from None
    split_digest = create_split(dataset, config.settings, config.seed).compute_identity(dataset)
    if stored_fingerprint != dataset.fingerprint or stored_splits - {split_digest}:
        raise UserError(
            f"{directory} holds a model that was trained on other images or labels than "
            f"{config.settings.data} gives now. Choose another --out."
        )


def back_up_earlier_model(directory: Path, provenance: Provenance, has_failed: bool) -> None:
    """Move the stored run to `backup-N/` if the new one does not reproduce it."""
    if not (stored := _read_provenance(directory)) or not (directory / MODEL_FILE).exists():
        return
    if reasons := ["this run failed"] if has_failed else provenance.describe_changes(stored):
        console.print(f"The earlier run is in {back_up_outputs(directory)}, since {' and '.join(reasons)}.")
