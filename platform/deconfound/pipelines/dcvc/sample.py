"""A few whole groups of a DCVC job's questions, for `doctor` to take through every stage."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

from deconfound.pipelines.choices.plan import ScoringPlan
from deconfound.pipelines.dcvc.plan import DcvcPlan
from deconfound.pipelines.job import changed
from deconfound.pipelines.method import Sample
from deconfound.runtime.extraction import can_read
from deconfound.scoring.prompt import read_material
from deconfound.scoring.transformers_model import TransformersScorer
from deconfound.storage import digest

_BATCH = 16
"""A split that trains gives at least so many questions, and no group gives more."""
_FEWEST_GROUPS = {"train": 3, "lora": 2, "val": 2, "test": 1}


def sample_of(plan: DcvcPlan, trains: bool) -> Sample:
    """Keeps groups whole, since the time of a question depends on how many share its context."""
    job, scoring = plan.job, plan.scoring
    learns = job.data.training_split if trains else None
    fewest = _FEWEST_GROUPS | ({"val": 6} if job.data.folds else {})
    kept = [
        i
        for split, groups in fewest.items()
        for i in _some(scoring, split, groups, _BATCH if split == learns else 0)
    ]
    small = changed(job, {"evaluate.draws": 1, "data.folds": job.data.folds and 2, "transfer": {}})
    few = replace(scoring.keeping(sorted(kept)), job=small)
    sizes, sampled = (Counter(q.split for q in own.questions) for own in (scoring, few))
    everything = sizes.total() + sum(len(own.questions) for own in plan.transfers.values())

    def scale(title: str) -> float:
        if title in ("Scoring prompts", "Transcribing", "Checking stored scores") or title.endswith(
            "features"
        ):
            return everything / sampled.total()
        if title.startswith("Scoring"):
            return sizes["val"] / sampled["val"]
        split = "lora" if title.endswith(("lora", "crema")) else job.data.training_split
        return sizes[split] / sampled[split] * (job.data.folds or 2) / 2

    scorer = scoring.scorer.model if isinstance(scoring.scorer, TransformersScorer) else None
    models = list(filter(None, (scorer, scoring.transcriber, plan.encoder, plan.reader)))
    models += [model for system in plan.systems.values() for model in system.models]
    return Sample(
        replace(plan, job=small, scoring=few, transfers={}), trains, len(kept), models, scale
    )


def _some(plan: ScoringPlan, split: str, groups: int, questions: int) -> list[int]:
    """Returns the positions of readable questions, in at least so many groups drawn at random."""
    members = defaultdict(list)
    for i, question in enumerate(plan.questions):
        if question.split == split and not plan.errors[i]:
            members[question.group].append(i)
    kept: list[int] = []
    for name in sorted(members, key=digest):
        if groups <= 0 and len(kept) >= questions:
            break
        contexts = {plan.questions[i].context for i in members[name][:_BATCH]}
        if all(can_read(partial(read_material, context, 1)) for context in contexts):
            kept, groups = kept + members[name][:_BATCH], groups - 1
    return kept
