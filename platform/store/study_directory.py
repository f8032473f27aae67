"""A study on disk. All other files are derived from the run directories, the manifest and optuna.db."""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from platform.common.atomic_io import PARTIAL_SUFFIX, format_csv, format_yaml, read_csv, write_file
from platform.common.output_files import FileContents, is_file_edited, replace_directory, write_files
from platform.metrics.registry import describe_plugin_metrics
from platform.models.serialization import (
    CONFIG_FILE,
    ENCODER_FILE,
    MODEL_FILE,
    PROVENANCE_FILE,
    serialize_encoder,
)
from platform.planning.plan import Experiment
from platform.planning.plugins import hash_plugin_text
from platform.planning.run_config import RunConfig
from platform.provenance.versions import get_versions
from platform.store.label_files import store_label_files
from platform.store.prediction_tables import create_prediction_frame, serialize_table
from platform.store.run_directory import get_result_columns
from platform.store.run_provenance import Provenance, get_file_digests, hash_run
from search_spaces.errors import UserError
from search_spaces.library import apply_profile, read_study
from search_spaces.study import Study

FORMAT_VERSION = 1
BUDGET_KEY = "budget"
PLUGIN_TEXT_KEY = "the plug-in's hash"
"""In the conditions that release 0.1.0 stored, and in the hash that named its runs."""
_LOCK_FILE_NAME, _MANIFEST_FILE_NAME = ".lock", "manifest.json"
_CHECKPOINT_PATTERN = f"checkpoints/*-seed*-{'[0-9a-f]' * 8}*/"


class StudyDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.manifest: dict[str, Any] = {"format": FORMAT_VERSION, "data": {}}
        self.stored: Study | None = None
        """The study that the directory held when it was opened."""
        self.current_provenance: dict[str, Provenance] = {}
        """By experiment name, the provenance of the runs that this process starts."""
        if self.path.is_file():
            raise UserError(f"{path} is a file. Choose a directory with --out.")
        temporary_names = {_LOCK_FILE_NAME, _MANIFEST_FILE_NAME + PARTIAL_SUFFIX}
        if any(child.name not in temporary_names for child in self.path.glob("*")):
            self._read_manifest()

    def _read_manifest(self) -> None:
        try:
            self.manifest = json.loads((self.path / _MANIFEST_FILE_NAME).read_bytes())
            version, _ = self.manifest["format"], self.manifest["data"]
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(
                f"{self.path} is not empty and is not a study directory. Choose another --out."
            ) from None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {version}, and this semisweep reads {FORMAT_VERSION}. Upgrade it."
            )
        if (self.path / "study.yaml").exists():
            self.stored = apply_profile(read_study(self.path / "study.yaml"), "quick", {})

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / _LOCK_FILE_NAME).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another sweep is running in {self.path}.") from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written to: {error.strerror}.") from None
        with lock:
            if StudyDirectory(self.path).manifest != self.manifest:
                raise UserError(f"Another sweep has just used {self.path}. Run the command again.")
            yield

    def write_study(
        self, study: Study, experiments: list[Experiment], fields: dict[str, Any], data_notes: list[str]
    ) -> None:
        """Write the manifest and study.yaml. `fields` holds the conditions, provenance and ranges."""
        self.update_manifest(
            versions=self.manifest.get("versions") or get_versions(),
            data_notes=data_notes,
            metrics=self.manifest.get("metrics", {}) | describe_plugin_metrics() or None,
            data={
                experiment.cell_name: fields["conditions"][experiment.name]["data"]
                for experiment in experiments
            },
            settings={experiment.name: experiment.default.values for experiment in experiments},
            **fields,
        )
        document = study.model_dump(exclude_none=True)
        if copies := store_label_files(self.path, study.settings.get("label_files") or ()):
            document["settings"]["label_files"] = copies
        for role in ("baseline", "reference", "subject"):  # --arms or --drop may have left them out
            if document["report"].get(role) not in study.arms:
                document["report"].pop(role, None)
        # With no recipe, the file gives the same study under any profile.
        self.write_outputs({"study.yaml": format_yaml(document | {"recipe": None})})

    def update_manifest(self, **fields: Any) -> None:
        """Set `fields` and write the manifest. A value of None removes its key."""
        self.manifest = {key: value for key, value in (self.manifest | fields).items() if value is not None}
        write_file(self.path / _MANIFEST_FILE_NAME, json.dumps(self.manifest, indent=2))

    def add_versions(self, versions: dict[str, str]) -> None:
        """Record the library versions of a finished trial or run, if they are not the study's first."""
        later = self.manifest.get("later_versions", [])
        if versions and versions not in (self.manifest["versions"], *later):
            self.update_manifest(later_versions=[*later, versions])

    def write_outputs(self, files: FileContents) -> None:
        """Write derived files. An edited one is backed up, so that it never stops a sweep."""
        write_files(self.path, files, on_conflict="back_up")

    def is_edited(self, name: str) -> bool:
        return is_file_edited(self.path / name)

    def get_stored_provenance(self, experiment: Experiment) -> dict[str, Any] | None:
        return self.manifest.get("provenance", {}).get(experiment.name)

    def get_revision(self, experiment: Experiment) -> int:
        """Return 1 plus the number of times that the experiment was redone."""
        return (self.get_stored_provenance(experiment) or {}).get("revision", 1)

    def add_revision_suffix(self, experiment: Experiment, name: str) -> str:
        """Return `name`, of an Optuna study or a TensorBoard run, with any revision after the first."""
        return name if (revision := self.get_revision(experiment)) == 1 else f"{name} revision {revision}"

    def get_code_archive(self, code_digest: str) -> Path:
        return self.path / "code" / f"{code_digest}.zip"

    def write_code_archive(self, provenance: Provenance) -> None:
        if not (path := self.get_code_archive(provenance.code_digest)).exists():
            write_file(path, provenance.create_archive())

    def check_weights_file(self, experiment: Experiment, config: RunConfig) -> None:
        self.current_provenance[experiment.name].check_weights_file(config.settings)

    def get_run_provenance(self, experiment: Experiment) -> dict[str, Any]:
        """Return the provenance that a new run records, without its library versions."""
        document = self.current_provenance[experiment.name].to_document()
        return document | {"data": self.manifest["conditions"][experiment.name]["data"]}

    @property
    def optuna_database(self) -> Path:
        return self.path / "optuna.db"

    def _hash_run(self, experiment: Experiment, config: RunConfig) -> str:
        conditions = self.manifest["conditions"][experiment.name]
        stored = self.get_stored_provenance(experiment)
        if stored and not stored["is_assumed"]:
            return hash_run(config, conditions["data"], stored)
        # The hash of release 0.1.0. The stored digest of the plug-in's text is unaffected by new comments.
        digests = get_file_digests(config.settings, conditions["data"], stored or {})
        text_digest = (
            conditions.get(PLUGIN_TEXT_KEY)
            if config.settings.backbone == experiment.default.settings.backbone
            else hash_plugin_text([*config.component_settings, config.settings.backbone])
        )
        return config.hash_identity(digests | ({PLUGIN_TEXT_KEY: text_digest} if text_digest else {}))

    def get_run_directory(self, experiment: Experiment, config: RunConfig) -> Path:
        name_parts = [
            experiment.arm,
            *experiment.cell.values(),
            f"seed{config.seed}",
            self._hash_run(experiment, config),
        ]
        return self.path / "runs" / "-".join(name_parts)

    def get_checkpoint_directory(
        self, experiment: Experiment, config: RunConfig, trial: int | None = None
    ) -> Path:
        name = self.get_run_directory(experiment, config).name
        return self.path / "checkpoints" / (name if trial is None else f"{name}-trial{trial}")

    def has_checkpoints(self, experiment: Experiment) -> bool:
        prefix = "-".join([experiment.arm, *experiment.cell.values(), "seed"])
        return any(path.name.startswith(prefix) for path in self.path.glob(_CHECKPOINT_PATTERN))

    def prune_checkpoints(self, retained: Collection[Path]) -> None:
        """Delete every checkpoint directory that is not in `retained`."""
        for directory in set(self.path.glob(_CHECKPOINT_PATTERN)) - set(retained):
            shutil.rmtree(directory)
        with suppress(OSError):
            (self.path / "checkpoints").rmdir()

    def get_curve_directory(self, experiment: Experiment, job: str) -> Path:
        return self.path / "tensorboard" / self.add_revision_suffix(experiment, job)

    def read_result_row(self, experiment: Experiment, config: RunConfig) -> dict[str, str] | None:
        directory = self.get_run_directory(experiment, config)
        rows = read_csv(directory / "results.csv")
        return rows[0] | {"run": directory.relative_to(self.path).as_posix()} if rows else None

    def read_table(self, table: str) -> list[dict[str, str]]:
        """Return the rows of `table`, or none if a spreadsheet has saved it in another encoding."""
        try:
            return read_csv(self.path / table)
        except UnicodeDecodeError:
            return []

    def write_results(self, rows: list[dict[str, str]], axes: list[str]) -> None:
        self.write_outputs({"results.csv": format_csv(rows, get_result_columns(axes))})

    def write_trials(self, rows: list[dict[str, Any]], axes: list[str]) -> None:
        columns = ["arm", *axes, "trial", "status", "validation_score", "steps", "seconds", "chosen"]
        self.write_outputs({"trials.csv": format_csv(rows, columns)})

    def get_trial_directory(self, experiment: Experiment) -> Path:
        return self.path / "trials" / experiment.name

    def write_trial_predictions(self, experiment: Experiment, trial: int, columns: dict[str, Any]) -> None:
        path = self.get_trial_directory(experiment) / f"{trial}.parquet"
        write_file(path, serialize_table(create_prediction_frame(columns)))

    def write_model(self, experiment: Experiment, config: RunConfig) -> None:
        """Make `model/` a copy of a finished run's model, with the encoder of its frozen features."""
        run, directory = self.get_run_directory(experiment, config), self.path / "model"
        files = {name: (run / name).read_bytes() for name in (CONFIG_FILE, MODEL_FILE)}
        if (run / PROVENANCE_FILE).is_file():
            files[PROVENANCE_FILE] = (run / PROVENANCE_FILE).read_bytes()
        # An existing encoder is the one that the run was trained on, even if its weights are unrecorded.
        is_complete = (directory / ENCODER_FILE).is_file() or not config.settings.has_frozen_weights
        paths = {directory / name: content for name, content in files.items()}
        if not (is_complete and all(path.is_file() and path.read_bytes() == paths[path] for path in paths)):
            replace_directory(directory, files | serialize_encoder(config.settings, run))
        relative_path = run.relative_to(self.path).as_posix()
        self.update_manifest(
            model={"arm": experiment.arm, "cell": experiment.cell_name, "run": relative_path}
        )
