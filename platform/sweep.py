"""`python -m platform.sweep STUDY`"""

from typing import Annotated

import typer

from platform.common.cli_options import (
    DataOption,
    LabelsOption,
    OutputOption,
    PluginsOption,
    ProfileOption,
    SettingsOption,
    parse_assignments,
)
from platform.common.cli_runner import run_commands


def sweep(
    study: Annotated[str, typer.Argument(help="A shipped study's name, or a YAML file.")],
    data: DataOption = None,
    labels: LabelsOption = None,
    out: OutputOption = None,
    profile: ProfileOption = "quick",
    assignments: SettingsOption = None,
    seed: Annotated[int | None, typer.Option(help="The first seed.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Final runs per arm.")] = None,
    trials: Annotated[int | None, typer.Option(help="Tuning trials per arm; 0 skips tuning.")] = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="10m", help="Choose the image size, views, trials and seeds to end in this time."
        ),
    ] = None,
    arms: Annotated[str | None, typer.Option(metavar="A,B", help="Only these arms.")] = None,
    redo: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Rerun these arms if they are out of date, keeping their old runs."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Take these arms out of the tables, until --arms names them."),
    ] = None,
    assume_unchanged: Annotated[
        bool,
        typer.Option(
            "--assume-unchanged", help="Keep the runs of arms whose code changed, or is unrecorded."
        ),
    ] = False,
    plugins: PluginsOption = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|auto", help="Run on this existing Ray cluster.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and, if the data is present, their cost.")
    ] = False,
) -> None:
    """Tune every arm of a study, repeat it over seeds and write the report. The same command resumes."""
    from platform import api

    results = api.sweep(
        study,
        out,
        data=data,
        labels=labels or (),
        settings=parse_assignments(assignments),
        arms=arms,
        redo=redo or (),
        drop=drop or (),
        plugins=plugins or (),
        profile=profile,
        seed=seed,
        seeds=seeds,
        trials=trials,
        budget=budget,
        address=address,
        assume_unchanged=assume_unchanged,
        dry_run=dry_run,
    )
    if results and not results.is_complete:
        raise typer.Exit(1)


if __name__ == "__main__":
    run_commands({"sweep": sweep})
