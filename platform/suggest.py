"""`python -m platform.suggest DIR --count N --out FILE.csv`"""

from pathlib import Path
from typing import Annotated

import typer

from platform.common.cli_options import LabelsOption, PluginsOption, SettingsOption, parse_assignments
from platform.common.cli_runner import run_commands


def suggest(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A study or run directory, or images with few or no labels.")
    ],
    count: Annotated[int, typer.Option(metavar="N", help="The number of images to suggest.")] = 20,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="A new file; by default suggestions-NUMBER.csv.")
    ] = None,
    labels: LabelsOption = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The study's images, if they have moved.")
    ] = None,
    assignments: SettingsOption = None,
    plugins: PluginsOption = None,
) -> None:
    """Select the unlabeled images most worth labeling: a CSV file, and a page to label them on."""
    from platform import api

    settings = parse_assignments(assignments)
    api.suggest(
        directory, out, count=count, labels=labels or (), data=data, settings=settings, plugins=plugins or ()
    )


if __name__ == "__main__":
    run_commands({"suggest": suggest})
