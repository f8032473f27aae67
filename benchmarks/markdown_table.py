"""Print Markdown tables a row at a time, so that an interrupted benchmark keeps what it has measured."""

from collections.abc import Sequence


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))
