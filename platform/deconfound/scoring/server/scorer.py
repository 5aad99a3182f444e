"""A server's model as a job's scorer."""

from dataclasses import dataclass, field
from typing import Any, Self, override

from deconfound.errors import InputError, TransientError
from deconfound.hub import ModelCheck
from deconfound.scoring.inputs import MEDIA
from deconfound.scoring.scorer import LoadedScorer, Scorer
from deconfound.scoring.server.client import ServerClient
from deconfound.scoring.server.connection import Connection, Unreachable
from deconfound.scoring.server.served import Served, describe
from deconfound.scoring.settings import Input, ScorerSettings

_SERVER_DECIDES = ("lora", "crema", "engine", "processor", "precision", "max_tokens")


@dataclass(frozen=True)
class ServerScorer(Scorer):
    """Asks `scorer.server`. Its stored scores are named by the server's model, not its address."""

    served: Served | None = field(hash=False)
    """None if the server is down and `scorer.revision` names the stored scores."""

    @classmethod
    def pin(cls, settings: ScorerSettings, check: ModelCheck) -> Self | None:
        """Asks the server which model it has."""
        if settings.server is None:
            return None
        settings.refuse(_SERVER_DECIDES, "does not go with scorer.server, which runs the model")
        try:
            return cls(settings, describe(Connection(settings), settings))
        except Unreachable as error:
            if settings.revision:
                return cls(settings, None)
            raise InputError(
                f"scorer.server: {error}. Start it, or use an earlier run's stored scores by "
                "giving its `revision.scorer` as scorer.revision."
            ) from None
        except TransientError as error:
            raise InputError(f"scorer.server: {error}. Check it, and try again.") from None

    @property
    @override
    def revision(self) -> str:
        return self.served.revision if self.served else str(self.settings.revision)

    @property
    @override
    def media(self) -> frozenset[Input]:
        return MEDIA - self.served.lacks if self.served else MEDIA

    @property
    @override
    def is_client(self) -> bool:
        return True

    @property
    @override
    def uses_gpu(self) -> bool:
        return False

    @property
    @override
    def gives_probabilities(self) -> bool:
        return self.served is None or "logprobs" in self.served.fields

    @property
    @override
    def shard_rows(self) -> int:
        return 256

    @override
    def load(self, device: str, gpus: float) -> LoadedScorer[Any]:
        if self.served is None:
            raise InputError(
                f"scorer.server: {self.settings.server} cannot be reached, and the workspace lacks "
                f"scores of revision {self.revision}. Start the server."
            )
        return ServerClient(self.settings, self.served)
