"""The settings of a run that belong to no method. Each method declares its own beside its equations."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

CENTER_CROP_FRACTION = 7 / 8
"""The fraction of an image's size that evaluation keeps under `crop: resized` and `crop: original`."""

UnitInterval = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


def _check_ratio(value: float) -> float:
    if abs(value) < 1:
        raise ValueError("An imbalance ratio must be at least 1, or at most -1")
    return value


Ratio = Annotated[float, AfterValidator(_check_ratio)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _check_number(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        result = validate(value)
        if isinstance(value, bool) and not isinstance(result, bool):  # pydantic reads it as 1 or 0
            raise ValueError("It is not a boolean setting")
        if isinstance(result, int) and result.bit_length() > 63:
            raise ValueError("The number is too large")
        return result


FINGERPRINTED_SETTINGS = ("class_level", "label_files")
"""The data's fingerprint covers their effect, so stored runs are not matched by their values."""


class DataSettings(Schema):
    data: str = "digits"
    """A data set's name, a directory, or a CSV, .npz or parquet file."""
    class_level: Annotated[int, Field(ge=0, le=2)] | None = None
    """The directory level that holds the classes: 1 for CLASS/ANYTHING/, 2 for DOMAIN/CLASS/, 0 for none."""
    label_files: tuple[str, ...] | None = None
    """CSV files of `path` and `label` that add to or correct the data's labels, as `--labels` does."""
    labels_per_class: PositiveInt | Literal["all"] = 4
    """Labeled training images per class; with imbalance, in the largest class."""
    labels: PositiveInt | None = None
    """The total number of labels, in proportion to class sizes. Overrides labels_per_class."""
    validation_per_class: NonNegativeInt | Literal["all"] = 10
    """Additional labeled images per class, held out for tuning; all uses the data's validation split."""
    folds: Annotated[int, Field(ge=0, le=20)] = 0
    """Cross-validate the labels in this many folds wherever validation or test images are lacking."""
    refit: bool = False
    """After validation, train again with the validation labels included."""
    unlabelled: Literal["all", "rest", "labelled"] = "all"
    """The unlabeled set: all training images, those without a visible label, or only those with one."""
    imbalance: Ratio = 1.0
    """The ratio of the largest labeled class to the smallest, which is the last; negative reverses that."""
    unlabelled_imbalance: Ratio | None = None
    """The same ratio for the unlabeled set; by default that of the labels."""
    unlabelled_per_class: PositiveInt | None = None
    """Unlabeled images in the largest class; by default all."""
    unlabelled_limit: PositiveInt | None = None
    """Use a fixed random sample of this many unlabeled images, and embed no others; by default all."""
    known_classes: Annotated[int, Field(ge=2)] | None = None
    """Learn only the first N classes; the others are out-of-distribution (OOD) unlabeled images."""
    foreign_share: UnitInterval | None = None
    """The fraction of OOD images in an unlabeled set of fixed size; by default all are included."""
    domain: NonNegativeInt | str | None = None
    """The domain for labels, validation and test: its name, or its index from 0; by default all."""
    unlabelled_domain: NonNegativeInt | str | None = None
    """The domain of the unlabeled set; by default the same."""

    @model_validator(mode="after")
    def _check_imbalance(self) -> Self:
        if self.imbalance != 1 and (self.labels or self.labels_per_class == "all"):
            raise ValueError(
                f"imbalance={self.imbalance:g} requires an integer labels_per_class and labels=null; "
                f"got labels_per_class={self.labels_per_class}, labels={self.labels}"
            )
        return self

    @model_validator(mode="after")
    def _check_validation_source(self) -> Self:
        if self.folds == 1 or not (self.folds or self.validation_per_class):
            raise ValueError(
                "folds must be at least 2, or 0 if validation_per_class is not 0; "
                f"got folds={self.folds}, validation_per_class={self.validation_per_class}"
            )
        return self


class ViewSettings(Schema):
    image_size: Annotated[int, Field(ge=8, le=1024)] = 32
    """The height and width of the network's input, in pixels."""
    crop: Literal["shift", "resized", "original", "none"] = "shift"
    """The weak view's crop: a shift by up to 1/8, or a random resized crop of the square or the original."""
    flip: bool = True
    """Flip images horizontally with probability 0.5."""
    randaugment: Literal["fixmatch", "hypermatch", "timm"] = "fixmatch"
    """The RandAugment policy of the strong view; hypermatch also fixes cutout's size."""
    operations: Annotated[int, Field(ge=0, le=8)] = 3
    """RandAugment operations per image."""
    cutout: UnitInterval = 0.5
    """The maximum size of the strong view's Cutout square, as a fraction of the image size."""

    @property
    def has_center_crop(self) -> bool:
        """Whether evaluation keeps only CENTER_CROP_FRACTION of the image size."""
        return self.crop in ("resized", "original")


class NetworkSettings(Schema):
    backbone: str = "wrn_28_2"
    """small_cnn, wrn_28_2, wrn_28_8, wrn_37_2, or any timm model."""
    weights: str = "default"
    """default (pre-trained for timm models), random, or a checkpoint's path or URL."""
    frozen: bool = False
    """Embed each image once, and train only what follows the backbone."""
    frozen_views: Annotated[int, Field(ge=1, le=32)] = 2
    """Weak views of each image to embed, the first being the plain image, and as many strong ones."""
    augmented_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The fraction of images whose augmented views are embedded. The others reuse those views' offsets."""
    adapter: Literal["none", "lora", "adaptformer"] = "none"
    """Freeze a pre-trained transformer, and train these small modules in its blocks."""
    adapter_rank: Annotated[int, Field(ge=1, le=256)] | None = None
    """LoRA's rank, 4 by default, or AdaptFormer's width, 16 by default."""
    neck: NonNegativeInt = 0
    """Width of a linear, batch-norm, ReLU, dropout layer between backbone and heads; 0 for none."""
    normalisation: Literal["weights", "data"] = "weights"
    """The source of the channel means and standard deviations. Random weights always use the data's."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The backbone's precision; auto is bfloat16 where the hardware has it. Heads and losses use float32."""

    @property
    def has_frozen_weights(self) -> bool:
        """Whether a run's model file leaves out the pre-trained weights."""
        return self.frozen or self.adapter != "none"

    @model_validator(mode="after")
    def _check_adapter(self) -> Self:
        if self.adapter != "none" and (self.frozen or self.neck):
            raise ValueError(
                f"adapter={self.adapter} requires frozen=false and neck=0; "
                f"got frozen={str(self.frozen).lower()}, neck={self.neck}"
            )
        return self


class TrainingSettings(Schema):
    steps: PositiveInt = 2**20
    """Optimizer steps, over all of a method's stages."""
    labelled_batch: Annotated[int, Field(ge=2)] = 64
    """Labeled images per step."""
    unlabelled_batch: Annotated[int, Field(ge=2)] = 448
    """Unlabeled images per step."""
    unlabelled_weak_crop: Literal["random", "center"] = "random"
    """The unlabeled weak view's crop: as set by crop, or the one that evaluation uses."""
    passes: Literal["fast", "joint", "three"] = "fast"
    """Which views share a forward pass: all but the weak one, all, or as in DST's fine-tuning code."""
    strong_labelled_weight: NonNegativeFloat = 0.0
    """κ, the weight of a second labeled loss on a strong view."""
    optimiser: Literal["nesterov", "sgd", "adam", "adamw"] = "nesterov"
    """SGD with Nesterov or plain momentum, or AdamW (adam is the same)."""
    learning_rate: PositiveFloat = 0.03
    """The peak value. Choosing Adam without a rate gives 0.002."""
    pretrained_rate_factor: NonNegativeFloat = 0.1
    """Multiplies the learning rate of pre-trained layers."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Multiplies a backbone layer's learning rate once for each layer above it, the head included."""
    warmup_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The fraction of each stage over which the learning rate rises linearly. The schedule follows it."""
    schedule: Literal["cosine", "inverse_power", "constant"] = "cosine"
    """At progress r: cos(7πr/16), (1 + 9r)^-0.75, or 1."""
    momentum: Decay = 0.9
    """SGD's momentum, or Adam's β₁."""
    weight_decay: NonNegativeFloat = 5e-4
    """Added to the gradient under SGD; decoupled from it under Adam."""
    decay_all: bool = False
    """Also decay biases and the backbone's normalization layers."""
    ema: Decay = 0.999
    """Decay of the EMA of the weights, which is evaluated; 0 evaluates the live weights."""
    longest_average: Annotated[float, Field(gt=0, le=1)] = 0.05
    """No moving average spans more than this fraction of the run, so that short runs forget their start."""
    execution: Literal["auto", "eager", "graph", "compiled"] = "auto"
    """How steps run: eagerly, as a replayed graph, or also compiled; auto selects by device and run size."""
    evaluations: Annotated[int, Field(ge=1, le=1000)] = 10
    """Points on each curve, evenly spaced."""
    objective: str = "balanced_accuracy"
    """The validation metric that tuning and model selection optimize: any built-in or plug-in metric."""
    diagnostics: Literal["none", "grad_cam", "phases", "bound"] = "none"
    """After a final run: Grad-CAM images, the start of Phase II, or the terms of BDA's bound."""


class RunSettings(TrainingSettings, NetworkSettings, ViewSettings, DataSettings):
    """The settings that every method has."""
