"""`python -m platform.segment cut IMAGES MASKS ...`, and `python -m platform.segment apply DIR IMAGES ...`"""

from pathlib import Path
from typing import Annotated

import typer

from platform.common.cli_options import ModelArgument, PluginsOption
from platform.common.cli_runner import CommandGroup, run_commands

ImagesArgument = Annotated[
    Path, typer.Argument(metavar="IMAGES", help="A large image, or a directory of them.")
]
ClassesOption = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME=VALUE", help="A class, and its gray level or color in masks."),
]
OutputDirectoryOption = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")]


def cut(
    images: ImagesArgument,
    masks: Annotated[Path, typer.Argument(metavar="MASKS", help="Masks for some images, with their names.")],
    classes: ClassesOption = None,
    out: OutputDirectoryOption = Path("patches"),
    size: Annotated[int, typer.Option(min=8, max=4096, help="The patch size, in pixels.")] = 256,
    labelled: Annotated[int, typer.Option(min=1, help="Maximum patches per class and image.")] = 100,
    unlabelled: Annotated[int, typer.Option(min=0, help="Maximum unlabeled patches per image.")] = 1000,
    val: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An image to validate on.")] = None,
    test: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An image to test on.")] = None,
    regions: Annotated[
        int, typer.Option(min=1, metavar="N", help="Make N × N groups of each image, if few have masks.")
    ] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Cut labeled and unlabeled patches, and list them in a CSV for --data."""
    from platform import api

    api.cut_patches(
        images,
        masks,
        out,
        classes=classes or (),
        size=size,
        labelled=labelled,
        unlabelled=unlabelled,
        val=val or (),
        test=test or (),
        regions=regions,
        seed=seed,
    )


def apply(
    model_directory: ModelArgument,
    images: ImagesArgument,
    out: OutputDirectoryOption = Path("segmented"),
    truth: Annotated[Path | None, typer.Option(metavar="MASKS", help="True masks to score against.")] = None,
    classes: ClassesOption = None,
    size: Annotated[
        int | None, typer.Option(min=8, max=4096, help="The window size; by default the patch size.")
    ] = None,
    stride: Annotated[
        int | None, typer.Option(min=1, help="Pixels between windows; by default a quarter of their size.")
    ] = None,
    plugins: PluginsOption = None,
) -> None:
    """Slide a trained model over each image, and write a mask and an overlay."""
    from platform import api

    if not api.segment_images(
        model_directory,
        images,
        out,
        truth=truth,
        classes=classes or (),
        size=size,
        stride=stride,
        plugins=plugins or (),
    ):
        raise typer.Exit(1)


segment = CommandGroup("Segment large images by classifying patches.", {"cut": cut, "apply": apply})

if __name__ == "__main__":
    run_commands(segment.commands, segment.description)
