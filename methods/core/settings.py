"""The base class of every method's settings, and the ranges that they share."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


class PartSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    search: ClassVar[dict[str, Any]] = {}
    """The default search space, with ranges written as in a study file."""

    @property
    def grace(self) -> float:
        """The pruning grace period: the fraction of a run before which its score is uninformative."""
        return 0.0

    @property
    def extra_backbones(self) -> list[str]:
        """The backbones that it trains besides the run's, whose weights the run then records."""
        return []
