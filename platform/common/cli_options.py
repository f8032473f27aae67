"""Command-line options that several commands share, and parsers for their values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

DataOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|PATH", help="A data set's name, a directory of images, or a CSV, .npz or parquet file."
    ),
]
LabelsOption = Annotated[
    list[Path] | None,
    typer.Option("--labels", metavar="FILE.csv", help="Add or correct labels of --data; later files win."),
]
OutputOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The output directory; by default under results/.")
]
ProfileOption = Annotated[
    str, typer.Option(metavar="quick|gpu|paper", help="The data and the length of the runs.")
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; `list` shows them all."),
]
ModelArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A run or study directory.")]
FalseAlarmRateOption = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT", help="The rate at which known classes are flagged unknown; 5 by default."
    ),
]
PluginsOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="Run a Python file of your own methods or backbones."),
]


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, str]:
    """Split each `KEY=VALUE` of `--set`. The values are parsed later, by their settings' types."""
    from search_spaces.errors import UserError

    settings = {}
    for assignment in assignments or []:
        key, _, text = (token.strip() for token in assignment.partition("="))
        if not key or not text:
            raise UserError(f"--set takes KEY=VALUE, such as steps=1000, not {assignment!r}.")
        settings[key] = text
    return settings
