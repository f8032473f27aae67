"""What the Python API returns: a stored study or run, as data frames and Plotly figures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml

from analysis.results.files import StudyError, read_file
from analysis.results.loading import load_study
from search_spaces.errors import UserError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure as PlotlyFigure

    from analysis.document.page import ReportPage


@contextmanager
def convert_study_errors() -> Iterator[None]:
    """Raise `UserError` for `StudyError`, which `analysis` raises because it cannot import the former."""
    try:
        yield
    except StudyError as error:
        raise UserError(str(error)) from None


class StoredRun:
    """One run directory. Its tables are read on each access, and are empty if the run failed."""

    def __init__(self, directory: Path) -> None:
        if not all((directory / name).is_file() for name in ("config.yaml", "results.csv")):
            raise UserError(f"{directory} is not a run directory: it needs config.yaml and results.csv.")
        self.directory = directory
        with convert_study_errors():
            config = read_file(directory / "config.yaml", lambda path: yaml.safe_load(path.read_bytes()))
            row = read_file(directory / "results.csv", lambda path: pd.read_csv(path).to_dict("records")[0])
        self.method: str = config["method"]
        self.seed: int = config["seed"]
        self.settings: dict[str, Any] = config["settings"]
        self.status: str = row["status"]
        """`ok`, or why the run failed."""
        columns = list(row)
        self.metrics: dict[str, float] = {
            name: row[name]
            for name in columns[columns.index("status") + 1 :]
            if isinstance(row[name], int | float) and name != "split" and not pd.isna(row[name])
        }
        """The numeric columns of results.csv. Scores are in percent."""

    def __repr__(self) -> str:
        return f"StoredRun({str(self.directory)!r}, method={self.method!r}, status={self.status!r})"

    def _read_table(self, name: str) -> pd.DataFrame:
        path = self.directory / f"{name}.parquet"
        with convert_study_errors():
            return read_file(path, pd.read_parquet) if path.exists() else pd.DataFrame()

    @cached_property
    def class_names(self) -> list[str]:
        return list(self._read_table("classes").get("name", []))

    def _map_class_names(self, class_indices: pd.Series) -> pd.Series:
        """Return the name of each class index. A negative index becomes a missing value."""
        return class_indices.map(dict(enumerate(self.class_names)))

    @property
    def classes(self) -> pd.DataFrame:
        """A row per class: its name in `class`, its image counts by split, and its `accuracy`."""
        return (
            self._read_table("classes")
            .drop(columns="class", errors="ignore")
            .rename(columns={"name": "class"})
        )

    @property
    def curves(self) -> pd.DataFrame:
        """A row per logged value: `step`, `curve`, `class` (missing for a scalar curve) and `value`."""
        rows = self._read_table("curves")
        return rows if rows.empty else rows.assign(**{"class": self._map_class_names(rows["class"])})

    @property
    def predictions(self) -> pd.DataFrame:
        """A row per test image, or per labeled image in its held-out fold. Classes are given by name."""
        if (rows := self._read_table("predictions")).empty:
            return rows
        return rows.assign(**{name: self._map_class_names(rows[name]) for name in ("label", "predicted")})


class Results:
    """One study directory. `runs` and `trials` are read at once, and the other members on first use."""

    def __init__(self, directory: Path) -> None:
        with convert_study_errors():
            self._study = load_study(directory)
        self.directory = self.folder = directory
        self.runs: pd.DataFrame = self._study.results.copy()
        """results.csv. A failed run is a row whose `status` is not `ok`."""
        self.trials: pd.DataFrame = self._study.trials.copy()
        self._key_columns = ["arm", *self._study.axes, "seed"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.directory)!r}, {len(self.runs)} runs)"

    def get_run(self, arm: str, seed: int | None = None, **axis_values: object) -> StoredRun:
        """Return the final run of `arm` at `seed`, by default its first. Every axis needs a value."""
        if axis_values.keys() != self._study.axes.keys():
            raise UserError(
                f"get_run needs a value for each axis of {list(self._study.axes)}; got {list(axis_values)}."
            )
        keys = {"arm": arm, **axis_values} | ({} if seed is None else {"seed": seed})
        rows = self._study.results
        for column, value in keys.items():
            available = list(rows[column].astype(str).unique())
            if str(value) not in available:
                raise UserError(f"{self.directory} has no run with {column}={value}; it has {available}.")
            rows = rows[rows[column].astype(str) == str(value)]
        return StoredRun(self.directory / rows["run"].iloc[0])

    def _concatenate_runs(self, get_table: Callable[[StoredRun], pd.DataFrame]) -> pd.DataFrame:
        """Return the tables of all successful runs, after the columns `arm`, the axes and `seed`."""
        rows = self._study.results[self._study.results["status"] == "ok"]
        keys = rows[self._key_columns].reset_index(drop=True)
        if keys.empty:
            return keys
        tables = [get_table(StoredRun(self.directory / run)) for run in rows["run"]]
        repeated_keys = keys.loc[keys.index.repeat(list(map(len, tables)))].reset_index(drop=True)
        return pd.concat([repeated_keys, pd.concat(tables, ignore_index=True)], axis="columns")

    @cached_property
    def curves(self) -> pd.DataFrame:
        return self._concatenate_runs(lambda run: run.curves)

    @cached_property
    def classes(self) -> pd.DataFrame:
        return self._concatenate_runs(lambda run: run.classes)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self._concatenate_runs(lambda run: run.predictions)

    @cached_property
    def chosen_settings(self) -> dict[str, dict[str, Any]]:
        """By `ARM` or `ARM/AXIS=VALUE`, the values of the searched settings in the final runs."""
        chosen = {}
        for cell in self._study.cells:
            for arm, rows in cell.results.items():
                settings = StoredRun(self.directory / rows["run"].iloc[0]).settings
                name = f"{arm.name}/{cell.name}".rstrip("/")
                chosen[name] = {key: settings[key] for key in cell.get_search_ranges(arm)}
        return chosen

    @cached_property
    def _page(self) -> "ReportPage":
        from analysis.report.study_report import create_study_page

        with convert_study_errors():
            return create_study_page(self._study, include_images=False)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables as numbers, by the stems of their files."""
        from analysis.document.table import ReportTable

        return {stem: table.frame for stem, table in self._page.index_blocks(ReportTable).items()}

    @cached_property
    def figures(self) -> dict[str, "PlotlyFigure"]:
        """The report's plots, one per panel, by `STEM` or, for several panels, `STEM/PANEL TITLE`."""
        from analysis.render.plotly_figures import create_plotly_figures

        return create_plotly_figures(self._page)


class SweepResults(Results):
    """The results that `sweep` returns."""

    def __init__(self, directory: Path, is_complete: bool) -> None:
        super().__init__(directory)
        self.is_complete = is_complete
        """False if a run failed, a trial crashed or a data set was missing. The command then exits with 1."""
