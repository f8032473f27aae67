"""The console that all terminal output goes through. Markup is off, since messages contain user text."""

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
