"""`python -m platform.report DIR`"""

from pathlib import Path
from typing import Annotated

import typer

from platform.common.cli_options import PluginsOption
from platform.common.cli_runner import run_commands


def report(
    directories: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...",
            help="A study directory, or several to compare: variants of a study, or rounds of labeling.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a comparison (results/comparison by default), or for --arms."),
    ] = None,
    arms: Annotated[str | None, typer.Option(metavar="A,B", help="Report only these arms.")] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write every figure there, as PDF and PNG.")
    ] = None,
    figure_width: Annotated[
        float | None,
        typer.Option(metavar="INCHES", help="With --figures, write each panel by itself at this width."),
    ] = None,
    images: Annotated[
        bool, typer.Option(help="Embed images of the data, such as the misclassified ones, in the page.")
    ] = True,
    plugins: PluginsOption = None,
) -> None:
    """Rebuild a study's report from its directory alone, finished or not."""
    from platform import api

    api.report(
        *directories,
        out=out,
        arms=arms,
        figures=figures,
        figure_width=figure_width,
        images=images,
        plugins=plugins or (),
    )


if __name__ == "__main__":
    run_commands({"report": report})
