"""timm models as backbone bodies. Importing timm takes seconds, so this module is imported on use."""

import inspect
from typing import Any

import timm
from timm.models import get_arch_pretrained_cfgs, split_model_name_tag
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from platform.models.checkpoint_reader import Normalization
from search_spaces.errors import UserError, create_unknown_name_error


def check_timm_name(name: str, other_names: list[str]) -> None:
    if name not in (timm_names := [*timm.list_models(), *timm.list_pretrained()]):
        raise create_unknown_name_error("backbone", name, [*other_names, *timm_names])


def create_timm_body(name: str, image_size: int) -> Any:
    """Create the model without its classifier. Its `options` attribute holds the constructor arguments."""
    options: dict[str, Any] = {"num_classes": 0}
    body: Any = timm.create_model(name, **options)
    # Transformers are built for one size. Some pass `img_size` to their base class through **kwargs.
    if "img_size" in inspect.signature(type(body)).parameters or body.pretrained_cfg.get("fixed_input_size"):
        options["img_size"] = image_size
        try:
            body = timm.create_model(name, **options)
        except (AssertionError, ArithmeticError, LookupError, RuntimeError, ValueError) as error:
            raise UserError(
                f"{name} cannot take image_size={image_size} ({error}). "
                f"It was designed for image_size={body.pretrained_cfg['input_size'][-1]}."
            ) from None
    body.options = options
    return body


def load_published_state_dict(name: str, options: dict[str, Any]) -> dict[str, Tensor]:
    """Load timm's weights for `name`, resampling position embeddings if `options` has `img_size`."""
    model: nn.Module = timm.create_model(name, pretrained=True, **options)
    return model.state_dict()


def convert_state_dict(
    name: str, options: dict[str, Any], state_dict: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Apply timm's checkpoint filter, which renames keys and resamples position embeddings.

    timm loads the filter's output non-strictly and does not return it, so a load hook intercepts it.
    """
    converted: dict[str, Tensor] = {}

    def intercept_state_dict(module: nn.Module, loaded: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if not prefix:
            converted.update(loaded)
            loaded.update(module.state_dict())  # the caller reports shape mismatches

    def add_load_hook(parent: nn.Module, *_: Any) -> None:
        if parent not in hooked_modules:
            hooked_modules.add(parent)
            parent.register_load_state_dict_pre_hook(intercept_state_dict)

    hooked_modules: set[nn.Module] = set()
    overlay = {"state_dict": dict(state_dict), "custom_load": False}
    with register_module_module_registration_hook(add_load_hook):
        timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    return converted


def get_default_normalization(body: Any) -> Normalization:
    """Return the statistics of the tag that `body` was created with, or else of the default tag."""
    return Normalization(list(body.pretrained_cfg["mean"]), list(body.pretrained_cfg["std"]))


def infer_normalization(name: str, weights: str, body: Any) -> Normalization:
    """Return statistics for `weights` that record none. Raise if `name` has no tag and tags disagree."""
    architecture, tag = split_model_name_tag(name)
    if tag or weights == "default":
        return get_default_normalization(body)
    configs = get_arch_pretrained_cfgs(architecture)
    configs = {key: config for key, config in configs.items() if config.url == weights} or configs
    names = {(tuple(config.mean), tuple(config.std)): key for key, config in reversed(configs.items())}
    if len(names) > 1:
        choices = "; ".join(
            f"backbone={key} (mean {', '.join(f'{value:.3g}' for value in mean)})"
            for (mean, _), key in sorted(names.items(), key=lambda item: item[1])
        )
        raise UserError(
            f"The weights {weights!r} do not record their input normalization, and timm's tags of {name} "
            f"disagree on it. Name a tag that was trained with the same mean and standard deviation: "
            f"{choices}. Or set normalisation=data."
        )
    return next(
        (Normalization(list(mean), list(std)) for mean, std in names), get_default_normalization(body)
    )
