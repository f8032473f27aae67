"""`python -m platform.export DIR --out FILE.onnx`"""

from pathlib import Path
from typing import Annotated

import typer

from platform.common.cli_options import FalseAlarmRateOption, ModelArgument, PluginsOption
from platform.common.cli_runner import run_commands


def export(
    model_directory: ModelArgument,
    out: Annotated[
        Path, typer.Option(metavar="FILE.onnx|FILE.safetensors", help="The suffix selects the format.")
    ] = Path("model.onnx"),
    false_alarm_rate: FalseAlarmRateOption = None,
    plugins: PluginsOption = None,
) -> None:
    """Write a trained model as one file, with its class names and preprocessing."""
    from platform import api

    api.export(model_directory, out, false_alarm_rate=false_alarm_rate, plugins=plugins or ())


if __name__ == "__main__":
    run_commands({"export": export})
