"""Measure each method's step time: `python benchmarks/steps.py [METHOD ...] [--data DIRECTORY]`."""

from typing import Any

from markdown_table import print_header, print_row
from timing import ON_GPU, create_cifar_settings, create_parser, create_trainer, get_synchronized_time
from torch import Tensor, nn

from methods.core import registry
from platform.models.small_cnn import SmallCNN
from search_spaces.library import load_recipe


def measure_mean_step_seconds(method: str, values: dict[str, Any]) -> float:
    """Return the mean over a whole run, including stage changes and passes over the unlabeled set."""
    trainer = create_trainer(method, values | {"evaluations": 1, "validation_per_class": 1})
    start_time = get_synchronized_time()
    for _ in trainer.train():
        pass
    return (get_synchronized_time() - start_time) / trainer.step


def count_backbone_passes(method: str, values: dict[str, Any]) -> int:
    """Count the images that the backbone processes; one with a backward pass counts three times."""
    counts = []

    def record_batch_size(module: nn.Module, _: object, outputs: Tensor) -> None:
        if isinstance(module, SmallCNN):
            counts.append(len(outputs) * (3 if outputs.requires_grad else 1))

    with nn.modules.module.register_module_forward_hook(record_batch_size):
        measure_mean_step_seconds(
            method, values | {"backbone": "small_cnn", "image_size": 8, "execution": "eager"}
        )
    return sum(counts)


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("methods", nargs="*", help="by default every method, and every add-on on FixMatch")
    arguments = options.parse_args()
    # On a CPU the unlabeled set is reduced, so that the 10 steps are still one epoch.
    length = {"steps": 600} if ON_GPU else {"steps": 10, "unlabelled_per_class": 28, "labels_per_class": 4}
    small, large = load_recipe("digits") | {"steps": 60}, create_cifar_settings(arguments.data, 4) | length

    def measure_method(method: str) -> tuple[float, float, int]:
        return (
            measure_mean_step_seconds(method, small),
            measure_mean_step_seconds(method, large),
            count_backbone_passes(method, large),
        )

    measure_method("fixmatch")  # warm-up: imports and lazy initialization
    methods = dict.fromkeys(["fixmatch", *(arguments.methods or registry.list_minimal_specs())])
    measurements = {method: measure_method(method) for method in methods}
    print_header("Every method", ["Method", "Small, ms", "Large, ms", "Small", "Large", "Passes"])
    for method, measurement in sorted(measurements.items(), key=lambda item: item[1][1]):
        ratios = (
            f"{value / base:.2f}×" for value, base in zip(measurement, measurements["fixmatch"], strict=True)
        )
        print_row(f"`{method}`", f"{1000 * measurement[0]:.1f}", f"{1000 * measurement[1]:.4g}", *ratios)


if __name__ == "__main__":
    main()
