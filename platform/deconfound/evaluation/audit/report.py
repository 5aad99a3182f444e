"""An audit's tables, for the terminal and the report, and its file of questions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from deconfound.data.questions import LETTERS, Question
from deconfound.data.tables.writing import as_table
from deconfound.evaluation.audit import QUESTIONS
from deconfound.evaluation.audit.cues import CUES
from deconfound.evaluation.audit.measures import SHORTCUTS, Evidence
from deconfound.evaluation.explorer import Previews, explorer_section
from deconfound.evaluation.glossary import CONDITIONS, METRICS, in_plain_words
from deconfound.evaluation.report import Bar, Chart, Section
from deconfound.evaluation.table import Cells, Rows, shown, with_interval

_LEGEND = (
    "Brackets hold 95% intervals from resampling whole groups, such as videos; a difference whose "
    "interval holds 0 is within noise."
)
_TEXT_MODEL = "A model of the text alone"
_SHOWN_TO = {
    "raw": "its own context",
    **CONDITIONS,
    "options_only": "the options alone",
    "rotations": "each rotation of the options",
    SHORTCUTS: "(a model of the text alone)",
}
_MEASURES = {
    "official": "the benchmark's official score",
    "context_gain": "accuracy less blind accuracy",
    "gain_where_read": "the same where both replies name an option",
    "gain_in_probability": "the same in the right option's probability",
    "also_right_blind": "of the right answers, those also right blind",
    "fixed": "right only with the context",
    "broke": "right only blind",
    "circular_accuracy": "right under every rotation of the options",
    "pair_accuracy": "right on every member of a pair",
    "gain_from_order": "accuracy less that with shuffled frames",
    "gain_from_direction": "accuracy less that with reversed frames",
    "gain_from_frames": "accuracy less that with one frame",
    "calibration_error": "mean gap between confidence and accuracy",
}
_UNREAD_IN_NOTES, _UNREAD_IN_REPORT = 2, 20
_REPLY_CHARACTERS = 80


def chart(rows: Rows, chance: float) -> Chart | None:
    """Shows the model's accuracy with and without its context, beside the text-only model's."""
    labels = {"raw": "With its context", "blind": "With no context", SHORTCUTS: _TEXT_MODEL}
    bars = [
        Bar.of(text, rows[r], "accuracy", r != "raw") for r, text in labels.items() if r in rows
    ]
    return (
        Chart("Accuracy, % (higher is better)", bars, Bar("chance", 100 * chance)) if bars else None
    )


def _label(row: str) -> str:
    return _TEXT_MODEL if row == SHORTCUTS else f"With {_SHOWN_TO[row]}"


def condition_table(rows: Rows) -> Cells:
    """Returns each row's accuracy, and its difference from `raw`."""
    metrics = [m for m in ("accuracy", "vs_raw", "nll") if any(m in own for own in rows.values())]
    lines = [
        [
            row,
            _SHOWN_TO[row],
            *(shown(m, own.get(m)) if m == "nll" else with_interval(m, own) for m in metrics),
        ]
        for row, own in rows.items()
    ]
    return [["row", "shown", *metrics], *lines]


def measure_table(rows: Rows) -> Cells:
    """Returns the measures of the model that apply."""
    raw = rows.get("raw", {})
    lines = [
        [m, with_interval(m, raw), text] for m, text in _MEASURES.items() if raw.get(m) is not None
    ]
    return [["measure", "value", "meaning"], *lines]


def unread_replies(questions: Sequence[Question]) -> dict[str, Counter[str]]:
    """Counts the beginnings of the replies that name no option, in the full and the blind run."""
    sides = {"full": [q.reply_full for q in questions], "blind": [q.reply_blind for q in questions]}
    return {
        side: Counter(
            " ".join(r.text.split())[:_REPLY_CHARACTERS] for r in replies if r and r.choice is None
        )
        for side, replies in sides.items()
    }


def unread_notes(questions: Sequence[Question]) -> list[str]:
    """Quotes the commonest replies that name no option."""
    return [
        f"Unread in the {side} run: "
        + ", ".join(f"{text!r} ({count})" for text, count in counts.most_common(_UNREAD_IN_NOTES))
        + (", and others that the report lists." if len(counts) > _UNREAD_IN_NOTES else ".")
        for side, counts in unread_replies(questions).items()
        if counts
    ]


def sections(evidence: Evidence, rows: Rows, explorer: Section) -> list[Section]:
    """Returns the report's details."""
    sizes = {name: len(members) for name, members in evidence.categories.items()}
    unread = [
        [side, text, str(count)]
        for side, counts in unread_replies(evidence.questions).items()
        for text, count in counts.most_common(_UNREAD_IN_REPORT)
    ]
    gains = ["context_gain"] if rows.get("raw", {}).get("context_gain") is not None else []
    by_category = [("raw", "accuracy"), ("blind", "accuracy"), *(("raw", m) for m in gains)]
    header, *conditions = condition_table(rows)
    results = [["shown", *header[2:]], *([_label(row), *rest] for row, _, *rest in conditions)]
    measures = [[METRICS[name], value, text] for name, value, text in measure_table(rows)[1:]]
    first = [
        Section("Results", [_LEGEND], in_plain_words(results), stressed=_label("raw")),
        Section("Measures of the model", (), [["Measure", "Value", "Meaning"], *measures]),
        Section(
            "By category", (), _category_table(rows, sizes, by_category) if "raw" in rows else []
        ),
    ]
    rest = [
        *_shortcut_sections(evidence, rows, sizes),
        Section(
            "Letter preference",
            ["The preference is how much more often a letter is chosen than right, in points."],
            _letter_table(rows),
        ),
        Section(
            "Replies that name no option",
            [f"They count as wrong. `{QUESTIONS}` has each in full."],
            [["Run", "The reply begins", "Count"], *unread],
        ),
    ]
    found = [*first, explorer, *(replace(section, is_folded=True) for section in rest)]
    return [section for section in found if section.explorer or len(section.table or ()) > 1]


def _category_table(
    rows: Rows, sizes: Mapping[str, int], columns: Sequence[tuple[str, str]]
) -> Cells:
    columns = [(row, metric) for row, metric in columns if row in rows]
    names = ("With no context\naccuracy, %" if r == "blind" else METRICS[m] for r, m in columns)
    lines = [["Category", "Questions", *names]]
    for name, size in sizes.items():
        prefix = f"type/{name}/"
        own = {
            row: {
                metric + part: rows[row].get(prefix + metric + part)
                for _, metric in columns
                for part in ("", "/low", "/high")
            }
            for row, _ in columns
        }
        lines.append([name, str(size), *(with_interval(m, own[row]) for row, m in columns)])
    return lines


def _letter_table(rows: Rows) -> Cells:
    sides = [row for row in ("raw", "blind") if row in rows]
    lines = [
        [
            "Letter",
            "Times right",
            *(
                f"{what}, {_label(row).lower()}"
                for row in sides
                for what in ("Chosen", "Preference")
            ),
        ]
    ]
    for letter in (x for x in LETTERS if sides and f"count/label/{x}" in rows[sides[0]]):
        lines.append([letter, f"{rows[sides[0]][f'count/label/{letter}']:,}"])
        for row in sides:
            chosen = f"{rows[row][f'count/chosen/{letter}']:,.0f}"
            lines[-1] += [chosen, with_interval(f"letter_preference/{letter}", rows[row])]
    return lines


def _shortcut_sections(evidence: Evidence, rows: Rows, sizes: Mapping[str, int]) -> list[Section]:
    if not evidence.shortcuts:
        return []
    own = rows[SHORTCUTS]
    cues = [["every cue together", with_interval("vs_chance", own)]]
    cues += [[text, with_interval(f"vs_chance_by/{cue}", own)] for cue, text in CUES.items()]
    words = [
        [word.word, str(word.offered), shown("", word.right), shown("", word.chance)]
        for word in evidence.shortcuts.words
    ]
    worst = dict(sorted(sizes.items(), key=lambda item: -(own[f"type/{item[0]}/vs_chance"] or 0)))
    columns = [(SHORTCUTS, metric) for metric in ("vs_chance", "accuracy", "score")]
    return [
        Section(
            "Cues that give answers away",
            ["Each is the lead over chance of a model of the text, on groups it never saw."],
            [["Cue", METRICS["vs_chance"]], *cues],
        ),
        Section(
            "Words that give answers away",
            (),
            [["Word", "Options with it", "Right\n%", "Chance\n%"], *words],
        ),
        Section(
            "Shortcuts by category, worst first",
            ["The score is the mean probability that the text-only model gives the right option."],
            _category_table(rows, worst, columns),
        ),
    ]


def audit_explorer(
    evidence: Evidence, shown: Sequence[Question], previews: Previews | None
) -> Section:
    """Returns the explorer of the questions as they were `shown`, with every condition's answer."""
    picks, labels, shortcuts = dict(evidence.picks), evidence.data.labels, evidence.shortcuts
    changes = {}
    if picks.keys() >= {"raw", "blind"}:
        changes["the context"] = picks["raw"].credit(labels) - picks["blind"].credit(labels)
    picks |= {SHORTCUTS: shortcuts.together} if shortcuts else {}
    answers = {_label(row): own for row, own in picks.items()}
    return explorer_section(
        shown, answers, changes, shortcuts.scores if shortcuts else None, previews
    )


def questions_table(evidence: Evidence) -> pa.Table:
    """Returns the questions in the `table` format, with shortcut scores and every row's answers."""
    table, picks = as_table(evidence.questions), dict(evidence.picks)
    scores = evidence.shortcuts.scores if evidence.shortcuts else pa.nulls(len(table), pa.float64())
    table = table.append_column("shortcut_score", pa.array(scores))
    picks |= {SHORTCUTS: evidence.shortcuts.together} if evidence.shortcuts else {}
    for row, own in picks.items():
        table = table.append_column(f"{row}/answer", pa.array(own.letters()))
        table = table.append_column(f"{row}/right", pa.array(own.credit(evidence.data.labels)))
    return table
