"""The faults in a DCVC job's data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from deconfound.data import faults
from deconfound.data.overlap import shared_media, without_validation_copies
from deconfound.data.question_sets import arrange, read_splits
from deconfound.data.question_settings import SPLITS
from deconfound.data.questions import LETTERS, Context, Question
from deconfound.dcvc.prompt import read_material
from deconfound.errors import MediaError
from deconfound.pipelines.dcvc.job import DcvcJob
from deconfound.pipelines.dcvc.plan import Plan, plan_scoring
from deconfound.runtime.workspace import Workspace

_NAMED = 5


def check(job: DcvcJob, workspace: Workspace) -> Iterator[str]:
    """Lines for the user. Raises InputError where a run would stop."""
    read = read_splits(job.data)
    data = arrange(read, job.data, training=False)
    yield from data.notes
    for split in SPLITS:
        if part := [question for question in data.questions if question.split == split]:
            yield from _describe_split(split, part)
    yield from _describe_overlap(data.questions)

    plan = plan_scoring(job, data.questions, workspace)
    yield from plan.notes
    errors, lacking = _read_media(plan)
    if lacking:
        action = "transcribes their sound" if plan.transcriber else "scores them without"
        yield f"{len(lacking)} questions have no subtitles ({_some(lacking)}). A run {action}."
    if failures := faults.describe(errors, "questions", most=50):
        count = sum(map(bool, errors))
        yield f"{count} questions have missing or unreadable media. A run leaves them out."
        yield from failures[1:]
    faults.check_limit(errors, len(errors), job.data.max_missing, "questions")
    if not job.data.val_fraction and not {"train", "val"} <= read.keys():
        remedy = "divides it by group" if job.data.format == "table" else "needs data.val_fraction"
        yield f"There is at most one labelled split. It can be extracted as it is; a run {remedy}."
    else:
        without_validation_copies(arrange(read, job.data, training=True).questions)


def _describe_split(split: str, questions: Sequence[Question]) -> Iterator[str]:
    labels = Counter(question.answer for question in questions if question.answer is not None)
    shares = [f"{LETTERS[i]} {count / labels.total():.0%}" for i, count in sorted(labels.items())]
    groups = len({question.group for question in questions})
    balance = ", ".join(shares) or "none"
    yield f"{split}: {len(questions)} questions in {groups} groups; answers: {balance}."
    ids = {question.id for question in questions}
    if repeats := [stem for q in questions if (stem := q.id.rpartition("#")[0]) in ids]:
        yield f"  {len(repeats)} repeat an id ({_some(repeats)}). A run keeps each, as ID#2."
    if twins := [q.id for q in questions if len(set(q.options)) < len(q.options)]:
        yield f"  {len(twins)} repeat an option ({_some(twins)}). Only the labelled one counts."
    if gaps := [question.id for question in questions if "" in question.options]:
        yield f"  {len(gaps)} have a blank option ({_some(gaps)}). It keeps its letter."


def _describe_overlap(questions: Sequence[Question]) -> Iterator[str]:
    def about(question: Question) -> tuple[object, ...]:
        return question.context.video, question.context.image, question.context.text, question.text

    trained = {about(question) for question in questions if question.split == "train"}
    for split in ("val", "test"):
        if media := shared_media(questions, split):
            yield (
                f"{len(media)} videos or images are in both train and {split} ({_some(media)}). "
                "A run keeps your splits."
            )
        if again := [q.id for q in questions if q.split == split and about(q) in trained]:
            action = "drops a training row only if its options and scores are the same too"
            yield (
                f"{len(again)} {split} questions are also asked in train ({_some(again)}). "
                f"A run {action if split == 'val' else 'answers them like any other'}."
            )


def _read_media(plan: Plan) -> tuple[list[str], list[str]]:
    """Each question's error, having decoded a frame of each video; the ids without subtitles."""

    def read(context: Context) -> tuple[str, bool]:
        try:
            return "", bool(read_material(context, frames=1).subtitles)
        except MediaError as error:
            return str(error), True

    contexts = list({question.context for question in plan.questions})
    with ThreadPoolExecutor(4) as threads:
        outcomes = dict(zip(contexts, threads.map(read, contexts), strict=True))
    errors = [
        error or outcomes[q.context][0]
        for q, error in zip(plan.questions, plan.errors, strict=True)
    ]
    wants_subtitles = plan.job.scorer and "subtitles" in (plan.job.scorer.inputs or [])
    return errors, [q.id for q in plan.questions if wants_subtitles and not outcomes[q.context][1]]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
