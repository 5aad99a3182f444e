"""The keys that every job has, whatever its method."""

from pydantic import Field

from deconfound.runtime.settings import Resources, TrainSettings
from deconfound.settings import Settings


class Job(Settings):
    method: str
    """`dcvc` or `ddnet`."""
    name: str | None = None
    """The run's name in MLflow. By default the job file's."""
    experiment: str = "deconfound"
    """The MLflow experiment."""
    seed: int = Field(0, ge=0)
    """Seeds initial weights, batch order, dropout and noise."""
    extract: Resources = Resources()
    train: TrainSettings = TrainSettings()

    @property
    def gpu_share(self) -> float:
        """How much of a GPU one of a sweep's trials takes, unless `train.gpus` says."""
        return 1.0
