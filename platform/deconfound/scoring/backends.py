"""The table of back ends."""

from deconfound.hub import ModelCheck
from deconfound.memory import remembering
from deconfound.scoring.crema.scorer import CremaScorer
from deconfound.scoring.own_class import ClassScorer
from deconfound.scoring.scorer import Scorer
from deconfound.scoring.server.scorer import ServerScorer
from deconfound.scoring.settings import ScorerSettings
from deconfound.scoring.transformers_model import TransformersScorer
from deconfound.scoring.vllm_model import VllmScorer

BACKENDS: list[type[Scorer]] = [
    ServerScorer,
    ClassScorer,
    VllmScorer,
    CremaScorer,
    TransformersScorer,
]
"""They are asked in this order, and the last takes whatever is left."""


def pin_scorer(settings: ScorerSettings, check: ModelCheck) -> Scorer:
    """Returns the scorer that a job's `scorer` section names. Raises InputError."""
    with remembering():  # two back ends look the model up
        return next(filter(None, (backend.pin(settings, check) for backend in BACKENDS)))
