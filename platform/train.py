"""`python -m platform.train --method fixmatch+dst`"""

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


def train(
    method: Annotated[str, typer.Option(metavar="NAME[+ADD_ON...]", help="`list` shows them.")] = "fixmatch",
    data: DataOption = None,
    labels: LabelsOption = None,
    out: OutputOption = None,
    profile: ProfileOption = "quick",
    assignments: SettingsOption = None,
    seed: int = 0,
    plugins: PluginsOption = None,
) -> None:
    """Train one run in this process, without Ray or tuning: to debug a method, or to get a model."""
    from platform import api

    settings = parse_assignments(assignments)
    run = api.train(
        method,
        out,
        data=data,
        labels=labels or (),
        settings=settings,
        plugins=plugins or (),
        profile=profile,
        seed=seed,
    )
    if run.status != "ok":
        raise typer.Exit(1)


if __name__ == "__main__":
    run_commands({"train": train})
