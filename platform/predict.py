"""`python -m platform.predict DIR IMAGES --out FILE.csv`"""

from pathlib import Path
from typing import Annotated

import typer

from platform.common.cli_options import FalseAlarmRateOption, ModelArgument, PluginsOption
from platform.common.cli_runner import run_commands


def predict(
    model_directory: ModelArgument,
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="An image, or a directory of any depth.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The output file.")] = Path("predictions.csv"),
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    false_alarm_rate: FalseAlarmRateOption = None,
    plugins: PluginsOption = None,
) -> None:
    """Label images with a trained model: a CSV of path, label, confidence, novelty and unknown."""
    from platform import api

    api.write_predictions(
        model_directory,
        images,
        out,
        probabilities=probabilities,
        false_alarm_rate=false_alarm_rate,
        plugins=plugins or (),
    )


if __name__ == "__main__":
    run_commands({"predict": predict})
