"""The comparison of several study directories, each paired against the first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.document import formatting
from analysis.document.page import Chapter, Figure, Finding, ReportPage, create_section
from analysis.document.table import (
    ReportTable,
    create_arm_column,
    create_difference_columns,
    create_text_column,
)
from analysis.markup.math_text import convert_to_plain
from analysis.plots.scores import create_difference_panel
from analysis.results.files import StudyError
from analysis.results.loading import load_study
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics.intervals import MeanEstimate
from analysis.statistics.paired_differences import compare_arms, find_unpairable_seeds
from analysis.tables.scores import create_score_table
from analysis.text.path_redaction import remove_directories
from analysis.text.protocol import describe_brief_protocol, describe_protocol
from analysis.text.provenance import (
    describe_code,
    describe_provenance,
    describe_provenance_cautions,
    describe_weights,
    has_different_code,
)

CellsByStudy = dict[str, Cell]
"""The same cell of each study, by the name of its directory."""


@dataclass(frozen=True)
class ArmPair:
    """An arm of a later study, and the first study's arm of the same name, or else its reference."""

    study_name: str
    arm: ArmInfo
    reference_arm: ArmInfo
    difference: MeanEstimate


def load_studies(directories: list[Path]) -> dict[str, StudyResults]:
    """Load the studies to compare, by the shortest names that distinguish their directories."""
    paths = [directory.resolve() for directory in directories]
    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise StudyError("A comparison needs two or more different study directories, each given once.")
    return dict(zip(_shorten_paths(paths), map(load_study, directories), strict=True))


def create_comparison_page(studies: dict[str, StudyResults]) -> ReportPage:
    """Compare studies of the same data. `rounds.py` compares studies whose labels differ."""
    _unify_arm_styles(list(studies.values()))

    cells = {name: {cell.name: cell for cell in study.cells} for name, study in studies.items()}
    all_cells = dict.fromkeys(cell for by_name in cells.values() for cell in by_name)
    shared = [cell for cell in all_cells if all(cell in by_name for by_name in cells.values())]
    if not shared:
        raise StudyError(
            f"Cannot pair {formatting.format_list(studies)}: their axes have no values in common."
        )
    groups = [{name: by_name[cell] for name, by_name in cells.items()} for cell in shared]
    pairs = [_pair_arms(group) for group in groups]
    first, *later = studies
    for name in later:
        if not any(
            pair.difference.seed_count for matching in pairs for pair in matching if pair.study_name == name
        ):
            raise StudyError(f"Cannot pair {name} with {first}: they have no finished seed in common.")

    chapters = list(map(_create_chapter, groups, pairs))
    cautions = [
        f"In {name}: {text}" for name in studies for text in describe_provenance_cautions(studies[name])
    ]
    if omitted := [cell for cell in all_cells if cell not in shared]:
        cautions.append(f"Omitted, because not every study has them: {formatting.format_list(omitted)}.")
    if cautions:
        chapters.insert(0, Chapter("", [Finding(text, is_warning=True) for text in cautions], []))
    description = f"Each study against {first}, on runs with the same data, split and seed."
    metadata = {name: study.title for name, study in studies.items()}
    return ReportPage(f"Comparing {formatting.format_list(studies)}", description, chapters, metadata)


def _shorten_paths(paths: list[Path]) -> list[str]:
    """Return the shortest suffixes that distinguish `paths`."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [Path(*path.parts[1:][-depth:]).as_posix() for path in paths]


def _unify_arm_styles(studies: list[StudyResults]) -> None:
    """Assign each arm the same color in every study."""
    styles: dict[str, int | None] = {}
    for study in studies:
        for name, arm in study.arms.items():
            next_style = sum(style is not None for style in styles.values())
            study.arms[name] = replace(
                arm, style_index=styles.setdefault(name, None if arm.style_index is None else next_style)
            )


def _pair_arms(group: CellsByStudy) -> list[ArmPair]:
    (first_name, first), *later = group.items()
    metric = first.study.metric
    first_arms = {arm.name: arm for arm in first.get_scores(metric)}
    matches: list[tuple[str, ArmInfo, ArmInfo]] = []
    for name, cell in later:
        error_prefix = f"Cannot pair {name} with {first_name}{f' at {cell.title}' if cell.title else ''}"
        for arm in cell.get_scores(metric):
            reference_arm = first_arms.get(arm.name, first.reference)
            if reference_arm is None or reference_arm.name not in first_arms:
                continue
            if seeds := find_unpairable_seeds(cell.finished[arm], first.finished[reference_arm]):
                raise StudyError(
                    f"{error_prefix}: the splits of {convert_to_plain(arm.label)} differ at seed "
                    f"{formatting.format_list(seeds)}. "
                    "Both need the same data and the same labeled, unlabeled and validation images."
                )
            matches.append((name, arm, reference_arm))
    return [
        ArmPair(
            name,
            arm,
            reference_arm,
            compare_arms((group[name], arm), (first, reference_arm), metric, len(matches)),
        )
        for name, arm, reference_arm in matches
    ]


def _create_chapter(group: CellsByStudy, pairs: list[ArmPair]) -> Chapter:
    first_name, first = next(iter(group.items()))
    metric = first.study.get_metric_info()
    title = formatting.format_heading(f"Δ {first.study.score_name} vs. {first_name}", metric.difference_unit)
    caption = f"{'Right' if metric.higher_is_better else 'Left'} of the line is better."
    protocols = " ".join(f"In {name}: {describe_protocol([cell])}" for name, cell in group.items())
    cells = list(group.values())
    columns = [
        create_text_column("Study", [pair.study_name for pair in pairs]),
        create_arm_column([pair.arm for pair in pairs]),
        create_arm_column([pair.reference_arm for pair in pairs], f"Against, in {first_name}"),
        *create_difference_columns([pair.difference for pair in pairs]),
    ]
    pairing = formatting.describe_pairing([pair.difference for pair in pairs])
    rows = [(f"{pair.study_name}: {pair.arm.label}", pair.arm, pair.difference) for pair in pairs]
    panels = [create_difference_panel("", rows)] if rows else []
    scores = [
        replace(table, name=f"results-{name}", title=f"{table.title} in {name}")
        for name, table in zip(group, map(create_score_table, group.values()), strict=True)
    ]
    sections = [
        *create_section(
            "Differences",
            ReportTable(
                "differences", title, columns, pairing, pairing, protocols, describe_brief_protocol(cells)
            ),
            Figure(f"Paired difference from {first_name}", caption, panels, columns=1),
            create_changes_table(group, protocols),
        ),
        *create_section("Each study", *scores),
    ]
    return Chapter(first.title, _create_findings(group, pairs), sections)


def _create_findings(group: CellsByStudy, pairs: list[ArmPair]) -> list[Finding]:
    first_name, *later = group
    outcomes: dict[str, Callable[[MeanEstimate], bool]] = {
        f"significantly better than in {first_name}": lambda difference: difference.outcome > 0,
        f"significantly worse than in {first_name}": lambda difference: difference.outcome < 0,
        f"no clear difference from {first_name}": lambda difference: difference.is_inconclusive,
        "no interval is available": lambda difference: not difference.has_interval,
    }

    def describe_pair(pair: ArmPair) -> str:
        against = "" if pair.arm.name == pair.reference_arm.name else f" against {pair.reference_arm.label}"
        arm_difference = pair.difference
        detail = (
            formatting.format_mean(arm_difference)
            if arm_difference.has_interval
            else formatting.format_verdict(arm_difference)
        )
        return f"{pair.arm.label}{against} ({detail})"

    findings = [
        Finding(f"In {name}, {outcome}: {formatting.format_list(map(describe_pair, matching))}.")
        for name in later
        for outcome, applies in outcomes.items()
        if (matching := [pair for pair in pairs if pair.study_name == name and applies(pair.difference)])
    ]
    first = next(iter(group.values()))
    for name in later:
        changed = [
            pair.arm.mention
            for pair in pairs
            if pair.study_name == name
            and pair.arm.name == pair.reference_arm.name
            and has_different_code((group[name], pair.arm), (first, pair.reference_arm))
        ]
        if changed:
            findings.append(
                Finding(f"In {name}, the code or weights of {formatting.format_list(changed)} differ.", True)
            )
    return findings + [
        Finding(
            f"In {name}, {formatting.format_count(failed, 'run')} failed or diverged and cannot be paired.",
            True,
        )
        for name, cell in group.items()
        if (failed := sum(map(len, cell.failed.values())))
    ]


def create_changes_table(group: CellsByStudy, protocols: str) -> ReportTable:
    shared_arms = set.intersection(*(set(cell.study.arms) for cell in group.values()))

    def collect_configuration(cell: Cell) -> dict[str, Any]:
        plan, metadata = cell.study.plan, describe_provenance(cell.study)
        values = {key: plan.get(key) for key in ("seed", "seeds", "trials", "prune_after", "search")}
        values |= {"tuning_draws": plan.get("tuning_draws", 1), "sampler": plan.get("sampler", "tpe")}
        values |= plan.get("settings", {}) | {key: metadata.get(key) for key in ("Hardware", "Versions")}
        for axis, name in cell.values.items():
            settings = cell.study.axes[axis].get(name, {})
            values |= {f"{axis}={name}: {key}": value for key, value in settings.items() if key != "data"}
        for key in ("data", "label_files"):  # only locations, since the fingerprint covers their content
            values.pop(key, None)
        for name in sorted(shared_arms):
            arm = plan["arms"].get(name, {})
            arm_values = {"method": arm.get("method"), "search": arm.get("search") or None} | arm.get(
                "settings", {}
            )
            arm_values["code"] = describe_code(cell, cell.study.arms[name])
            arm_values["weights digest"] = describe_weights(cell, cell.study.arms[name]) or None
            values |= {f"{name}: {key}": value for key, value in arm_values.items()}
        return values

    configurations = {name: collect_configuration(cell) for name, cell in group.items()}
    keys = dict.fromkeys(key for values in configurations.values() for key in values)
    changed = [key for key in keys if len({str(values.get(key)) for values in configurations.values()}) > 1]

    def format_values(key: str) -> list[str]:
        """Return each study's value of `key`, with paths shortened to distinct suffixes."""
        texts = [
            formatting.MISSING if values.get(key) is None else str(values[key])
            for values in configurations.values()
        ]
        paths = [Path(text) for text in dict.fromkeys(texts) if Path(text).is_absolute()]
        names = dict(zip(map(str, paths), _shorten_paths(paths), strict=True))
        return [
            names.get(text) or remove_directories(text, cell.study)
            for text, cell in zip(texts, group.values(), strict=True)
        ]

    rows = list(map(format_values, changed))
    columns = [create_text_column("Setting", changed)]
    columns += [create_text_column(name, [row[index] for row in rows]) for index, name in enumerate(group)]
    return ReportTable(
        "changes", "Configuration differences between the studies", columns, "", protocol=protocols
    )
