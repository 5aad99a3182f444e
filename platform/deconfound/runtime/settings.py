"""The job file's sections on workers and on training."""

from typing import Any, Literal

from pydantic import Field, field_validator

from deconfound.settings import Settings


class Resources(Settings):
    """The processes of one stage. What is left out is fitted to the cluster."""

    workers: int | None = Field(None, ge=1)
    """Processes. By default one for each GPU or, without GPUs, for each node."""
    cpus: int | None = Field(None, ge=1)
    """Cores for each process. By default an equal share."""
    gpus: float | None = Field(None, ge=0)
    """GPUs for each process; a fraction shares one. By default 1 where the cluster has any."""

    @field_validator("gpus")
    @classmethod
    def _is_whole_or_a_share(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and not gpus.is_integer():
            raise ValueError("give a whole number of GPUs, or a share of one")
        return gpus


class TrainSettings(Resources):
    """One training phase. The method fills in what is left out."""

    workers: int = Field(1, ge=1)
    """Ray Train workers. They divide each batch, so its size and gradient stay the same."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the training examples. The epoch with the lowest holdout loss is kept."""
    batch_size: int | None = Field(None, ge=1)
    """Examples in one optimiser step, over all workers."""
    accumulation: int = Field(1, ge=1)
    """Pieces that a worker cuts its share of a batch into. It rises if memory runs out."""
    learning_rate: float | None = Field(None, gt=0)
    """AdamW's peak rate for the pretrained model. It falls linearly to zero."""
    warmup: float = Field(0.06, ge=0, lt=1)
    """Share of the steps over which the rate rises."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    max_gradient_norm: float = Field(1.0, gt=0)
    """Gradients are scaled down to this norm."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the forward pass; `auto` is bfloat16 on GPUs that have it. Weights stay float32."""
    holdout: float = Field(0.1, gt=0, lt=1)
    """Share of the training split, cut by group, on which epochs and settings are chosen."""
    checkpoint_seconds: float = Field(60.0, ge=0)
    """Time between checkpoints. It is stretched if writing them would take over 5% of it."""

    def with_defaults(self, **defaults: Any) -> TrainSettings:
        """Fills in the keys that the job left out."""
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @property
    def identity(self) -> dict[str, Any]:
        """Returns what a stored key should hold."""
        return self.model_dump(exclude={"cpus", "gpus", "checkpoint_seconds"})
