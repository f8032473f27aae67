"""`semisweep COMMAND`, which is `python -m platform.COMMAND`."""

from platform.cache import cache
from platform.common.cli_runner import run_commands
from platform.export import export
from platform.list import list_catalog
from platform.predict import predict
from platform.report import report
from platform.segment import segment
from platform.suggest import suggest
from platform.sweep import sweep
from platform.train import train


def main() -> None:
    run_commands(
        {
            "sweep": sweep,
            "train": train,
            "report": report,
            "suggest": suggest,
            "predict": predict,
            "export": export,
            "segment": segment,
            "list": list_catalog,
            "cache": cache,
        }
    )
