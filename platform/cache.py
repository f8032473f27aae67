"""`python -m platform.cache list` and `python -m platform.cache prune`"""

import time
from datetime import date
from typing import Annotated

import typer

from platform.common.cli_runner import CommandGroup, run_commands
from platform.common.console import console

_SECONDS_PER_DAY = 86_400


def list_cache() -> None:
    """Show the size and the last use of each kind of entry."""
    from rich import box
    from rich.filesize import decimal
    from rich.table import Table

    from platform.common.cache import get_cache_root
    from platform.common.cache_maintenance import list_cache_entries

    entries = list_cache_entries()
    table = Table("Kind", "Last used", "Entries", "Size", box=box.SIMPLE_HEAD, pad_edge=False)
    groups: dict[tuple[str, date], list[int]] = {}
    for entry in entries:
        groups.setdefault((entry.kind, date.fromtimestamp(entry.last_use_time)), []).append(entry.byte_count)
    for (kind, day), sizes in sorted(groups.items()):
        table.add_row(kind, str(day), f"{len(sizes):,}", decimal(sum(sizes)))
    total = decimal(sum(entry.byte_count for entry in entries))
    console.print(f"{get_cache_root()}: {len(entries):,} entries, {total}.", *[table] * bool(entries))


def prune_cache(
    unused_days: Annotated[
        float, typer.Option(min=0, help="Delete entries not used for this many days; 0 deletes all.")
    ] = 30,
    kind: Annotated[
        list[str] | None, typer.Option(help="Only entries of this kind, as `cache list` shows it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show how much would be deleted.")] = False,
) -> None:
    """Delete old entries and interrupted writes. Public data sets and your own files are never deleted."""
    from rich.filesize import decimal

    from platform.common.cache_maintenance import delete_cache_entry, list_cache_entries
    from search_spaces.errors import create_unknown_name_error

    entries = list_cache_entries()
    present_kinds = sorted({entry.kind for entry in entries})
    for name in kind or []:
        if name not in present_kinds:
            raise create_unknown_name_error("kind of cache entry", name, present_kinds)
    cutoff_time = time.time() - unused_days * _SECONDS_PER_DAY
    deleted = [
        entry
        for entry in entries
        if entry.kind in (kind or present_kinds)
        and (entry.is_partial or entry.last_use_time <= cutoff_time)
        and (dry_run or delete_cache_entry(entry))
    ]
    console.print(
        f"{'Would delete' if dry_run else 'Deleted'} {len(deleted):,} of {len(entries):,} entries, "
        f"{decimal(sum(entry.byte_count for entry in deleted))}."
    )


cache = CommandGroup(
    "List or delete cached images, features and weights.", {"list": list_cache, "prune": prune_cache}
)

if __name__ == "__main__":
    run_commands(cache.commands, cache.description)
