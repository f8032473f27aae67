"""Runs functions as Typer commands, and prints the exceptions that a user can fix."""

import errno
import io
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import typer

from platform.common.openmp import get_openmp_environment

_FILE_SYSTEM_ERRORS = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.ELOOP,
}


class CommandGroup(NamedTuple):
    """A command with subcommands."""

    description: str
    commands: "Commands"


Commands = Mapping[str, Callable[..., None] | CommandGroup]


def _create_app(commands: Commands, description: str) -> typer.Typer:
    app = typer.Typer(
        help=description, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    for name, command in commands.items():
        if isinstance(command, CommandGroup):
            app.add_typer(_create_app(command.commands, command.description), name=name)
        else:
            app.command(name)(command)
    return app


def _remove_working_directory_from_path() -> None:
    """Undo `python -m`'s entry in `sys.path`, where a user's `analysis.py` would shadow the package."""
    if not Path.cwd().samefile(Path(__file__).parents[2]):
        sys.path[:] = [entry for entry in sys.path if entry not in ("", os.fspath(Path.cwd()))]


def _describe_error(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, and None for a bug."""
    from search_spaces.errors import UserError

    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in _FILE_SYSTEM_ERRORS:
        return f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}."
    return None


def run_commands(
    commands: Commands,
    description: str = "Fair sweeps and ablations for semi-supervised image classification.",
) -> None:
    """Run the command that `sys.argv` selects. Invalid input prints one message and exits with code 2."""
    _remove_working_directory_from_path()
    os.environ.update(get_openmp_environment())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack ± or λ
    try:
        _create_app(commands, description)()
    except Exception as error:
        if (message := _describe_error(error)) is None:
            raise
        typer.echo(f"Error: {message}", err=True)
        sys.exit(2)
