"""`python -m platform.list [TEXT]`"""

from typing import Annotated

import typer

from platform.common.cli_options import PluginsOption
from platform.common.cli_runner import run_commands


def list_catalog(
    text: Annotated[
        str, typer.Argument(help="Show only this section, or names and descriptions that contain this text.")
    ] = "",
    plugins: PluginsOption = None,
) -> None:
    """List the studies, data sets, methods, add-ons, metrics and settings."""
    from platform.workflows.list_output import print_catalog

    print_catalog(text, plugins or [])


if __name__ == "__main__":
    run_commands({"list": list_catalog})
