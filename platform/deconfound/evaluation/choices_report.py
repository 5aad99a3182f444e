"""The sections of the report on multiple-choice questions."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from deconfound.data.questions import LETTERS, Question
from deconfound.errors import MediaError
from deconfound.evaluation.abstention import plot_accuracy_by_share
from deconfound.evaluation.choices import Answers, Truth, chosen_shares, is_tied
from deconfound.evaluation.priors import plot_favoured_answers
from deconfound.evaluation.report import Example, Figure, Section
from deconfound.evaluation.table import Cells, Rows, cells, shown, transposed
from deconfound.scoring.prompt import passage, read_material

_EXAMPLES = 3
_PASSAGE_CHARACTERS = 400
CONDITIONS = {
    "blind": "no context",
    "video": "video or picture alone",
    "subtitles": "subtitles alone",
    "other_context": "another item's context",
    "shuffled": "shuffled frames",
    "reversed": "reversed frames",
    "one_frame": "the middle frame alone",
    "black": "black pictures",
    "grey": "grey pictures",
    "noise": "pictures of noise",
}
"""What the model is shown under each condition."""
_SHORTCUTS = {
    "chance": "a random guess",
    "longest_option": "the longest option",
    "answer_position": "the letter that is most often right in training",
    "options_only": "a word-count classifier that reads only the options",
}


def legend(meanings: Mapping[str, str], is_swapped: bool) -> list[str]:
    """Explains the table's columns, and gives each row's meaning."""
    other = (
        "another item's" if is_swapped else "none (the blind scores stand in for another item's)"
    )
    return [
        "Accuracy and its differences are in percent, with 95% intervals from resampling whole "
        "groups. A difference whose interval holds 0 is within noise. nll is the "
        "negative log-likelihood of the right answer; lower is better. context_gain is accuracy "
        f"with the right context minus accuracy with {other}: the part that is not language prior. "
        "n/a marks what does not apply.",
        "\n".join(f"{name}: {meaning}" for name, meaning in meanings.items()),
    ]


def tie_notes(answers: Mapping[str, Answers | None]) -> list[str]:
    """Counts the questions that the model itself left undecided."""
    counts = {name: is_tied(row.logp).sum() for name in ("raw", "blind") if (row := answers[name])}
    return [
        f"In the row `{name}`, the top options of {count} questions are tied and share the credit."
        for name, count in counts.items()
        if count
    ]


def audit_sections(
    rows: Rows, answers: Mapping[str, Answers | None], questions: Sequence[Question], result: str
) -> list[Section]:
    """Shows the bias measures, and accuracy by condition and by question type."""
    raw, corrected = answers["raw"], answers[result]
    assert raw and corrected
    present = {name: metrics for name, metrics in rows.items() if answers[name]}
    bars = {"full context": raw.logp}
    for condition, draws in raw.under.items():
        bars[CONDITIONS[condition]] = np.logaddexp.reduce(draws) - np.log(len(draws))
    bars |= {} if corrected is raw else {"calibrated": corrected.logp}
    figure = Figure(
        "The answers that the model favours. Where its bars stay alike as the context changes, and "
        "differ from the line, it is following its language prior.",
        plot_favoured_answers(questions, bars),
    )
    explanation = (
        "calibration_error is the mean gap between confidence and accuracy. ties is the share of "
        "questions whose top options are tied, and so share the credit. recall_spread is the "
        "standard deviation of accuracy across the right answer's letters. With blind scores: "
        "agrees_with_blind is how often a row answers as the blind model does, and prior_right and "
        "prior_wrong are its accuracy where that model is right and wrong."
    )
    sections = [Section("Bias audit", [explanation], cells(present, "audit"), [figure])]
    if raw.under:
        header, *lines = cells(present, "given")
        header = [CONDITIONS.get(name, name) for name in header]
        sections.append(
            Section("Accuracy when the model is shown something else", (), [header, *lines])
        )
    if len(by_type := transposed(cells(present, "type"), "type")) > 1:
        sections.append(Section("Accuracy by question type", (), by_type))
    return sections


def balance_section(rows: Rows, has_blind: bool) -> Section:
    """Explains balanced accuracy, and tests each row against the prior and against `raw`."""
    size = rows["raw"]["balanced_accuracy/effective_size"]
    text = [
        "balanced_accuracy weights each question by how unlikely its right answer is from the text "
        "alone, so that any shortcut known to these rows scores about chance. The weights are "
        "clipped, and the prior's excess over chance shows what that leaves. Unequal weights cost "
        f"precision: these are worth {size:.0f} equally weighted questions. vs_prior is accuracy "
        "less the prior's, and balanced_vs_raw is balanced accuracy less the raw model's."
    ]
    if not has_blind:
        text.append(
            "There are no blind scores, so shortcuts that only the model itself knows still count. "
            "Give logits_blind to weigh those away too."
        )
    return Section("Without the shortcuts", text, _measured(rows, "paired"))


def abstention_sections(
    rows: Rows, answers: Mapping[str, Answers | None], truth: Truth
) -> list[Section]:
    """Shows the rows' answer sets, if any has them, and what abstaining would gain."""
    shown_rows = {
        name: (row.logp, truth.is_right(row.logp))
        for name, row in answers.items()
        if row and (name == "raw" or row.sets is not None)
    }
    if len(shown_rows) == 1:
        return []
    text = (
        "An answer set holds the options that the calibrator cannot rule out. It is sized on the "
        "holdout to contain the right answer as often as evaluate.coverage asks, on data like the "
        "training data; coverage is how often it did. To abstain, answer only where the set has "
        "one option: one_answer is the share of such questions."
    )
    caption = "Accuracy if only the questions on which a row is most confident are answered."
    figure = Figure(caption, plot_accuracy_by_share(shown_rows))
    return [Section("When to abstain", [text], _measured(rows, "sets"), [figure])]


def _measured(rows: Rows, part: str) -> Cells:
    """Returns the metrics named `part/...`, for the rows that have any."""
    having = {n: row for n, row in rows.items() if any(m.startswith(f"{part}/") for m in row)}
    return cells(having, part)


def shortcut_section(accuracies: Mapping[str, float]) -> Section:
    """Shows the accuracy of rules that see only the options."""
    lines = [[_SHORTCUTS[name], shown(name, value)] for name, value in accuracies.items()]
    text = "These rules see no question or context. One far above chance shows a flaw in the data."
    return Section("Shortcuts in the data", [text], [["rule", "accuracy"], *lines])


def example_sections(
    questions: Sequence[Question],
    raw: np.ndarray,
    calibrated: np.ndarray,
) -> list[Section]:
    """Shows the first few answers that were fixed and broken, in the data's order, so that they are
    not the best cases.
    """
    labels = np.array([question.answer for question in questions])
    before, after = (chosen_shares(s)[range(len(labels)), labels] for s in (raw, calibrated))
    sections = []
    for verb, members in (("fixed", after > before), ("broke", before > after)):
        found = np.flatnonzero(members).tolist()
        examples = [_example(questions[i], raw[i], calibrated[i]) for i in found[:_EXAMPLES]]
        count = f"{len(found)} in all" + (". These come first in the data." if examples else ".")
        sections.append(Section(f"Answers that calibration {verb}", [count], examples=examples))
    return sections


def _example(question: Question, raw: np.ndarray, calibrated: np.ndarray) -> Example:
    table = [["option", "before", "after"]]
    for i, option in enumerate(question.options):
        mark = " (right)" if i == question.answer else ""
        chances = [f"{np.exp(logp[i]):.0%}" for logp in (raw, calibrated)]
        table.append([f"{LETTERS[i]}. {option}{mark}", *chances])
    try:
        material = read_material(question.context, frames=1)
    except MediaError as error:
        return Example(question.text, table, text=str(error))
    image = Image.fromarray(material.clip.frames[0]) if material.clip else material.image
    text = passage(material)
    cut = text[:_PASSAGE_CHARACTERS] + "…" * (len(text) > _PASSAGE_CHARACTERS)
    return Example(question.text, table, image, cut)
