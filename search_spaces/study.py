"""The schema of a study file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from search_spaces.layers import Layer, Origin, group_by_origin
from search_spaces.settings import Schema, UnitInterval

SEED_LIMIT = 10**6
"""Final runs have seeds below this value, and tuning runs have seeds from it upward."""
_RESERVED_COLUMNS = {
    "arm",
    "seed",
    "status",
    "accuracy",
    "seconds",
    "run",
    "split",
    "trial",
    "steps",
    "chosen",
}
_RESERVED_COLUMNS |= {"validation_score", "scored_on", "execution"}

Name = Annotated[
    str,
    StringConstraints(pattern=r"^\w[\w.+-]*$", max_length=60),
    BeforeValidator(lambda name: str(name) if type(name) in (int, float) else name),  # `400:` on an axis
]


def flatten_settings(settings: Any) -> Any:
    """Read `dst: {head_depth: 3}` as `dst.head_depth: 3`, and an empty section as no settings."""
    if not isinstance(settings, dict):
        return {} if settings is None else settings
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_group = isinstance(value, dict) and not value.keys() & {*SearchRange.model_fields}
        flat |= {f"{key}.{name}": inner for name, inner in value.items()} if is_group else {key: value}
    return flat


class SearchRange(Schema):
    """The search range of one setting: `[a, b, c]`, `{low, high, log}` or `{spread}`."""

    choices: Annotated[list[bool | int | float | str], Field(min_length=1)] | None = None
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    spread: Annotated[float, Field(gt=1)] | None = None
    """Log-uniform from the arm's default divided by this to the default multiplied by it."""

    @model_validator(mode="before")
    @classmethod
    def _parse_choices(cls, value: Any) -> Any:
        return {"choices": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        given = {name for name in ("choices", "low", "high", "spread") if getattr(self, name) is not None}
        if given not in ({"choices"}, {"low", "high"}, {"spread"}):
            raise ValueError("a range needs a list of choices, or low and high, or spread")
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise ValueError(f"low must be below high; got low={self.low}, high={self.high}")
            if self.log and self.low <= 0:
                raise ValueError(f"log=true requires low > 0; got low={self.low}")
        return self


SettingValues = Annotated[dict[str, Any], BeforeValidator(flatten_settings)]
SearchSpace = Annotated[dict[str, SearchRange], BeforeValidator(flatten_settings)]


class Arm(Schema):
    """One variant under comparison: a method, and its differences from the study's settings."""

    method: str
    label: str | None = None
    settings: SettingValues = {}
    search: SearchSpace = {}
    ticks: list[str] = []
    """Which of the report's tick columns this arm has."""
    published: dict[str, float] = {}
    """Published figures, by column heading."""
    probe: bool = Field(False, exclude=True)
    """Train a linear head on frozen features, with the recipe for that. Resolving a study expands it."""


class PlotSpec(Schema):
    """A figure of curves that runs log."""

    title: str
    curves: dict[str, str]
    """One panel each: the curve's name, and its axis label."""
    kind: Literal["over_steps", "by_class"] = "over_steps"
    """by_class shows the last value of a per-class curve."""
    caption: str = ""
    marks: dict[str, str] = {}
    """Vertical lines: the name of a result column that holds a step, and its label."""


class TableSpec(Schema):
    """An additional table of result columns, as mean ± standard deviation."""

    title: str
    columns: dict[str, str]
    """A column of results.csv, and its heading."""
    note: str = ""


class ReportSpec(Schema):
    baseline: Name | None = None
    """The labels-only arm, which per-class gains are measured from."""
    reference: Name | None = None
    """The arm that paired differences and times are measured from; by default the first."""
    subject: Name | None = None
    """The arm that the report's first sentence compares with the reference; by default the last."""
    metrics: Annotated[list[str], Field(min_length=1)] = ["accuracy", "worst_class_accuracy"]
    """Columns of results.csv for the main table; the first is the one compared."""
    ticks: list[str] = []
    published_setting: str = ""
    """The source and protocol of the arms' published figures."""
    classes_by_seed: bool = False
    """Also draw every class in every seed, to show how much depends on which images are labeled."""
    answer: bool = False
    """Open with the answer in plain words, the next steps and the errors, and collapse the rest."""
    math: bool = False
    """Read `$…$` as mathematics in the study's labels, titles, headings and captions."""
    tables: list[TableSpec] = []
    plots: list[PlotSpec] = []


class Study(Schema):
    """A study after its profile has been applied: the content of a study directory's study.yaml."""

    name: Name
    title: str = ""
    description: str = ""
    notes: list[str] = []
    """Explanations of the settings that were inferred from the data and the hardware."""
    plugins: list[str] = []
    """Python files to run, which register methods, add-ons, backbones, metrics or data sources."""
    seed: Annotated[int, Field(ge=0, lt=SEED_LIMIT - 1000)] = 0
    """The first final run's seed."""
    seeds: Annotated[PositiveInt, Field(le=1000)] = 5
    trials: Annotated[NonNegativeInt, Field(le=10_000)] = 6
    tuning_draws: Annotated[PositiveInt, Field(le=100)] = 1
    """Runs per trial, each with its own seed and labeled subset. The objective is their mean score."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How the trials after the first, which is the default, get their settings."""
    prune_after: UnitInterval = 0.3
    """The fraction of its steps that every trial runs before it can be pruned; 1 never prunes."""
    settings: SettingValues = {}
    search: SearchSpace = {}
    pinned: list[str] = []
    """Settings that no arm searches, even if its method has a default range."""
    axes: dict[Name, Annotated[dict[Name, SettingValues], Field(min_length=1)]] = {}
    """Axis name -> value name -> settings. Every arm runs in every combination of values."""
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]
    """From simplest to most complex: ties go to the earlier."""
    report: ReportSpec = ReportSpec()
    _origins: Mapping[str, Origin] = {}

    def copy_with_origins(self, origins: Mapping[str, Origin]) -> Self:
        """Return a copy that records where each key of `settings` came from. Origins are not stored."""
        study = self.model_copy()
        study._origins = origins
        return study

    def list_setting_layers(self) -> list[Layer]:
        """Return `settings` grouped by origin."""
        return group_by_origin(self.settings, self._origins)

    @model_validator(mode="after")
    def _check_axis_names(self) -> Self:
        if reserved := _RESERVED_COLUMNS & self.axes.keys():
            raise ValueError(f"an axis cannot be called {reserved.pop()!r}, which is a column of the results")
        return self
