"""The sections of the report on multiple-choice questions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from deconfound.data.questions import Question
from deconfound.evaluation.abstention import plot_accuracy_by_share
from deconfound.evaluation.choices import Answers, Truth, is_tied
from deconfound.evaluation.explorer import Previews, explorer_section
from deconfound.evaluation.glossary import CONDITIONS, ROWS, in_plain_words
from deconfound.evaluation.picks import Picks
from deconfound.evaluation.priors import plot_favoured_answers
from deconfound.evaluation.report import Bar, Chart, Figure, Section
from deconfound.evaluation.table import NOT_APPLICABLE, Cells, Rows, cells, shown, transposed

_MAIN_ROWS = ("raw", "blind", "t5_multimodal", "mmtc", "prior", "deconfounded", "dcvc")
_SHORTCUTS = {
    "chance": "a random guess",
    "longest_option": "the longest option",
    "answer_position": "the letter that is most often right in training",
    "options_only": "a word-count classifier that reads only the options",
}


def accuracy_chart(rows: Rows, result: str, chance: float) -> Chart:
    """Shows accuracy with and without the context, before and after any calibration."""
    stages = (
        {"raw": "Before calibration, ", result: "After calibration, "}
        if result != "raw"
        else {"raw": ""}
    )
    bars = []
    for name, stage in stages.items():
        bars.append(Bar.of(f"{stage}with its context".capitalize(), rows[name], "accuracy"))
        if other := next(
            (c for c in ("blind", "other_context") if f"given/{c}" in rows[name]), None
        ):
            label = f"{stage}with {CONDITIONS[other]}".capitalize()
            bars.append(Bar.of(label, rows[name], f"given/{other}", is_muted=True))
    return Chart("Accuracy, % (higher is better)", bars, Bar("chance", 100 * chance))


def gaps(has_blind: bool, is_swapped: bool, has_scorer: bool) -> list[str]:
    """Says what could not be measured, and how to measure it."""
    if not (has_blind or is_swapped):
        return [
            "How far the model leans on language priors, and how much its context helps. Score the "
            "same questions without their media and give that as the column `logits_blind` or as "
            "`data.blind`, or let `scorer.model` score both."
        ]
    if has_scorer and not is_swapped:
        return ["Accuracy with another item's context: add `evaluate.conditions=[other_context]`."]
    return []


def result_sections(
    rows: Rows, meanings: Mapping[str, str], result: str, is_swapped: bool
) -> list[Section]:
    """Shows the rows that answer the reader's question, and apart from them the rest."""
    other = "another item's context" if is_swapped else "no context"
    text = (
        "Brackets hold 95% intervals from resampling whole groups, such as videos; a difference "
        "whose interval holds 0 is within noise. Log loss also counts how sure an answer was."
    )
    if rows["raw"].get("context_gain") is not None:
        text += f" Context gain is accuracy with the right context less accuracy with {other}."

    def table(names: Iterable[str]) -> Cells:
        own = {name: rows[name] for name in names if rows[name]["accuracy"] is not None}
        header, *lines = cells(own)
        wanted = [i for i, name in enumerate(header) if name != "vs_text_only"]
        filled = [i for i in wanted if any(line[i] != NOT_APPLICABLE for line in lines)]
        return in_plain_words([[line[i] for i in filled] for line in (header, *lines)], meanings)

    main = table(name for name in rows if name in _MAIN_ROWS)
    sections = [Section("Results", [text], main, stressed=f"{ROWS[result]}\n{meanings[result]}")]
    if len(rest := table(name for name in rows if name not in _MAIN_ROWS)) > 1:
        sections.append(Section("Other methods and controls", (), rest, is_folded=True))
    return sections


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
    caption = "The answers that the model favours. A bar past its mark is chosen too readily."
    if raw.under:
        caption += " Where the bars stay alike as the context changes, that is the language prior."
    alt = "Bars of each favoured answer's mean probability, beside how often it is right"
    figure = Figure(caption, plot_favoured_answers(questions, bars), alt)
    explanation = (
        "Calibration error is the mean gap between confidence and accuracy. Letter bias is the "
        "standard deviation of accuracy across the right answer's letters."
    )
    main = {name: metrics for name, metrics in present.items() if name in _MAIN_ROWS}
    sections = []
    if len(by_type := transposed(cells(main, "type"), "Category")) > 1:
        sizes = Counter(question.category for question in questions)
        header = [by_type[0][0], "Questions", *(f"{ROWS[name]}\naccuracy, %" for name in main)]
        lines = [[name, f"{sizes[name]:,}", *rest] for name, *rest in by_type[1:]]
        sections.append(Section("By category", (), [header, *lines]))
    if raw.under.keys() - {"blind"}:
        header, *lines = cells(main, "given")
        header = [
            f"{CONDITIONS[name]}\naccuracy, %" if name in CONDITIONS else name for name in header
        ]
        sections.append(Section("When shown something else", (), in_plain_words([header, *lines])))
    table = in_plain_words(cells(present, "audit"))
    return [
        *sections,
        Section("Confidence and bias", [explanation], table, [figure], is_folded=True),
    ]


def balance_section(rows: Rows, has_blind: bool) -> Section:
    """Explains balanced accuracy, and tests each row against the prior and against `raw`."""
    size = rows["raw"]["balanced_accuracy/effective_size"]
    text = [
        "Balanced accuracy weights each question by how unlikely its right answer is from the text "
        "alone, so that any shortcut known to these rows scores about chance. The weights are "
        "clipped, and the prior's excess over chance shows what that leaves. Unequal weights cost "
        f"precision: these are worth {size:.0f} equally weighted questions."
    ]
    if not has_blind:
        text.append(
            "There are no blind scores, so shortcuts that only the model itself knows still count. "
            "Give `logits_blind` to weigh those away too."
        )
    return Section("Without the shortcuts", text, _measured(rows, "paired"), is_folded=True)


def abstention_sections(
    rows: Rows, answers: Mapping[str, Answers | None], truth: Truth
) -> list[Section]:
    """Shows the rows' answer sets, if any has them, and what abstaining would gain."""
    shown_rows = {
        ROWS[name]: (row.logp, truth.is_right(row.logp))
        for name, row in answers.items()
        if row and (name == "raw" or row.sets is not None)
    }
    if len(shown_rows) == 1:
        return []
    text = (
        "An answer set holds the options that the calibrator cannot rule out. It is sized on the "
        "holdout to contain the right answer as often as `evaluate.coverage` asks, on data like "
        "the training data. To abstain, answer only where the set has one option."
    )
    caption = "Accuracy if only the questions on which a row is most confident are answered."
    figure = Figure(
        caption, plot_accuracy_by_share(shown_rows), "Lines of accuracy against the share answered"
    )
    return [Section("When to abstain", [text], _measured(rows, "sets"), [figure], is_folded=True)]


def _measured(rows: Rows, part: str) -> Cells:
    """Returns the metrics named `part/...`, for the rows that have any."""
    having = {n: row for n, row in rows.items() if any(m.startswith(f"{part}/") for m in row)}
    return in_plain_words(cells(having, part))


def shortcut_section(accuracies: Mapping[str, float]) -> Section:
    """Shows the accuracy of rules that see only the options."""
    lines = [[_SHORTCUTS[name], shown(name, value)] for name, value in accuracies.items()]
    text = "These rules see no question or context. One far above chance shows a flaw in the data."
    return Section(
        "Shortcuts in the data", [text], [["Rule", "Accuracy\n%"], *lines], is_folded=True
    )


def run_explorer(
    questions: Sequence[Question],
    answers: Mapping[str, Answers | None],
    truth: Truth,
    result: str,
    previews: Previews | None,
) -> Section:
    """Returns the explorer, with the answers under each condition and those of the main rows."""
    raw, prior, final = answers["raw"], answers.get("prior"), answers[result]
    assert raw and final
    picks = {ROWS["raw"]: Picks.of_scores(raw.logp)}
    picks |= {f"With {CONDITIONS[name]}": Picks.of_scores(own) for name, own in raw.under.items()}
    others = (name for name in _MAIN_ROWS if name not in ("raw", "blind"))
    picks |= {
        ROWS[name]: Picks.of_scores(row.logp) for name in others if (row := answers.get(name))
    }
    right, changes = truth.is_right(raw.logp), {}
    if "blind" in raw.under:
        changes["the context"] = right - truth.is_right(raw.under["blind"])
    if result != "raw":
        changes["calibration"] = truth.is_right(final.logp) - right
    shortcuts = np.exp(-truth.nll(prior.logp)) if prior else None
    return explorer_section(questions, picks, changes, shortcuts, previews)
