"""The faults in a multiple-choice job's data."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deconfound.data import faults
from deconfound.data.overlap import overlap_notes, some
from deconfound.data.questions import LETTERS, Context, Question
from deconfound.errors import MediaError
from deconfound.pipelines.choices.plan import ChoiceJob, ScoringPlan, check_usable, read_data
from deconfound.pipelines.method import Findings, attempt, prepare_either
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.prompt import Ask, passage, read_material, wording

_PASSAGE_CHARACTERS = 600


def check_questions(
    prepare: Callable[[bool], ScoringPlan], job: ChoiceJob, workspace: Workspace
) -> Findings:
    """Prepares the job as each command does, and reads the media as their workers would."""
    # Imported here, since every command loads this module and the audit loads SciPy's solvers.
    from deconfound.pipelines.choices.audit import check_scorable, prepare_audit

    read, stop = attempt(lambda: read_data(job.data, workspace))
    if read is None:
        return Findings([], dict.fromkeys(("extract", "audit", "run"), stop))
    has_training = "train" in read.questions or bool(job.data.val_fraction or job.data.folds)
    lines = [line for item in read.questions.items() for line in _describe_split(*item)]
    plan, stops = prepare_either(prepare)
    audit, audit_stop = attempt(lambda: prepare_audit(job, workspace))
    if plan is None:
        stops["audit"] = audit_stop
        lines += read.notes + overlap_notes([q for own in read.questions.values() for q in own])
        return Findings(lines, stops, has_training)

    errors, lacking = _read_media(plan)
    lines += plan.notes
    if lacking:
        action = "transcribes their sound" if plan.transcriber else "scores them without"
        lines.append(
            f"{len(lacking)} questions have no subtitles ({some(lacking)}). A run {action}."
        )
    if left_out := faults.describe(errors, "questions", most=50):
        count = sum(map(bool, errors))
        left_out[0] = f"{count} questions have missing or unreadable media. A run leaves them out."
        lines += left_out
    if "" in errors:
        lines += _describe_prompt(plan, plan.questions[errors.index("")])
    for command, earlier in stops.items():
        stops[command] = (
            earlier or attempt(partial(check_usable, plan, errors, command == "run"))[1]
        )
    if audit and audit.scoring:
        outcomes = zip(plan.questions, errors, plan.errors, strict=True)
        unreadable = {q.context: error for q, error, earlier in outcomes if not earlier}
        pairs = zip(audit.scoring.questions, audit.scoring.errors, strict=True)
        found = [error or unreadable.get(question.context, "") for question, error in pairs]
        audit_stop = attempt(partial(check_scorable, audit.scoring, found))[1]
    return Findings(lines, stops | {"audit": audit_stop}, has_training, left_out)


def _describe_prompt(plan: ScoringPlan, question: Question) -> Iterator[str]:
    if not (scorer := plan.job.scorer):
        return
    context = question.context
    media = [f"[{scorer.frames} frames of {context.video}]"] if context.video else []
    media += [f"[{i if isinstance(i, str) else 'an image in the table'}]" for i in context.images]
    media += [f"[the sound of {context.audio}]"] if context.audio else []
    if context.start or context.end:
        until = f"{context.end:g} s" if context.end else "the end"
        media.append(f"[from {context.start or 0:g} s to {until}]")
    shared = passage(read_material(context.without_media(), scorer.frames))
    if (more := len(shared) - _PASSAGE_CHARACTERS) > 0:
        shared = f"{shared[:_PASSAGE_CHARACTERS]} [and {more} more characters]"
    text = wording(shared, Ask(question.text, question.options), scorer.instruction)
    answer = "" if question.answer is None else f", whose answer is {LETTERS[question.answer]}"
    yield f"The prompt of question {question.id}{answer}, before the model's chat template:"
    yield from (f"  | {line}" for line in [*media, *text.splitlines()])


def _describe_split(split: str, questions: Sequence[Question]) -> Iterator[str]:
    labels = Counter(question.answer for question in questions if question.answer is not None)
    shares = [f"{LETTERS[i]} {count / labels.total():.0%}" for i, count in sorted(labels.items())]
    groups = len({question.group for question in questions})
    balance = ", ".join(shares) or "none"
    yield f"{split}: {len(questions)} questions in {groups} groups; answers: {balance}."
    ids = {question.id for question in questions}
    if repeats := [stem for q in questions if (stem := q.id.rpartition("#")[0]) in ids]:
        yield f"  {len(repeats)} repeat an id ({some(repeats)}). A run keeps each, as ID#2."
    if twins := [q.id for q in questions if len(set(q.options)) < len(q.options)]:
        yield f"  {len(twins)} repeat an option ({some(twins)}). Only the labelled one counts."
    if gaps := [question.id for question in questions if "" in question.options]:
        yield f"  {len(gaps)} have a blank option ({some(gaps)}). It keeps its letter."


def _read_media(plan: ScoringPlan) -> tuple[list[str], list[str]]:
    """Decodes a frame of each video, and returns each question's error and the ids without
    subtitles.
    """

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
