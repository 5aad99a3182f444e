"""The explorer's previews of contexts. They are stored, since decoding videos is slow."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from deconfound.data.questions import Context
from deconfound.evaluation.explorer import Preview, Previews, preview
from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.runtime.stage import Stage
from deconfound.runtime.workspace import Workspace

_PREVIEWS = Stage("previews", 1, list[Preview])


def stored_previews(plan: ScoringPlan, workspace: Workspace) -> Previews:
    """Returns a function that previews contexts of the plan's questions."""

    def previews(contexts: Sequence[Context]) -> list[Preview]:
        entry = _PREVIEWS.locate(workspace, contexts=list(map(plan.media.key, contexts)))
        with ThreadPoolExecutor(4) as threads:
            return entry.once(lambda: list(threads.map(preview, contexts)))

    return previews
