"""Accuracy of a prediction file, as NExT-QA's and Social-IQ 2.0's own scripts count it."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from deconfound import storage
from deconfound.data.rows import Row, read_rows

_NEXTQA_OPTIONS, _SOCIALIQ_OPTIONS = 5, 4
_NEXTQA_GROUPS = {"causal": "C", "temporal": "T", "descriptive": "D"}


@dataclass(frozen=True, slots=True)
class _Reference:
    answer: int
    kind: str = ""


def score_nextqa(predictions: str, references: str) -> dict[str, float | None]:
    """`predictions` is the official `{"VIDEO_QID": {"prediction": i}}`, or predictions.jsonl."""
    known: dict[str, _Reference] = {}
    for row in read_rows(references, "question"):
        kind = row.required("type").upper()
        name = _unique(f"{row.required('video')}_{row.required('qid')}", known)
        known[name] = _Reference(_index(row, "answer", _NEXTQA_OPTIONS), kind.replace("TP", "TN"))
    rows = _official_nextqa_rows(predictions) or read_rows(predictions, "prediction")
    chosen = _choices(
        rows, [row.required("id") for row in rows], "prediction", _NEXTQA_OPTIONS, known
    )

    def accuracy(prefix: str) -> float | None:
        right = [
            c == known[n].answer for n, c in chosen.items() if known[n].kind.startswith(prefix)
        ]
        return sum(right) / len(right) if right else None

    kinds = sorted({reference.kind for reference in known.values()})
    return {
        "accuracy": accuracy(""),
        **{name: accuracy(letter) for name, letter in _NEXTQA_GROUPS.items()},
        **{f"type/{kind}": accuracy(kind) for kind in kinds},
        "coverage": len(chosen) / len(known),
    }


def score_socialiq(predictions: str, references: str) -> dict[str, float | None]:
    """`predictions` is a submission (the questions with `answer_idx`), or predictions.jsonl."""
    questions, rows = read_rows(references, "q"), read_rows(predictions, "prediction")
    is_submission = "prediction" not in rows[0].cells
    has_text = is_submission and "q" in rows[0].cells

    def name_of(row: Row) -> str:
        # A qid can repeat, so a submission's rows are told apart by their text too.
        columns = ["q", *(f"a{i}" for i in range(_SOCIALIQ_OPTIONS))] if has_text else []
        return " | ".join([row.required("qid"), *map(row.text, columns)])

    known: dict[str, _Reference] = {}
    for row in questions:
        known[_unique(name_of(row), known)] = _Reference(
            _index(row, "answer_idx", _SOCIALIQ_OPTIONS)
        )
    if is_submission:
        names: dict[str, None] = {}
        for row in rows:
            names[_unique(name_of(row), names)] = None
        chosen = _choices(rows, list(names), "answer_idx", _SOCIALIQ_OPTIONS, known)
    else:
        ids = [row.required("id") for row in rows]
        chosen = _choices(rows, ids, "prediction", _SOCIALIQ_OPTIONS, known)
    right = Counter(choice == known[name].answer for name, choice in chosen.items())
    return {"accuracy": right[True] / len(chosen), "coverage": len(chosen) / len(known)}


def _unique(name: str, taken: Mapping[str, object]) -> str:
    """A name's second use is `NAME#2`, as in a run's predictions.jsonl."""
    unique, uses = name, 1
    while unique in taken:
        uses += 1
        unique = f"{name}#{uses}"
    return unique


def _official_nextqa_rows(location: str) -> list[Row]:
    try:
        contents = json.loads(storage.read_text(location)) if location.endswith(".json") else None
    except json.JSONDecodeError:
        return []  # read_rows takes it as JSON Lines, or says where it is broken
    if not isinstance(contents, dict) or "prediction" in contents:
        return []
    return [
        Row(location, name, (own if isinstance(own, dict) else {"prediction": own}) | {"id": name})
        for name, own in contents.items()
    ]


def _choices(
    rows: list[Row], names: list[str], column: str, options: int, known: Mapping[str, _Reference]
) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for row, name in zip(rows, names, strict=True):
        if name not in known:
            raise row.error(f"question {name[:60]} is not in the references. Check the split.")
        if name in chosen:
            raise row.error(f"question {name[:60]} is answered twice. Keep one answer.")
        chosen[name] = _index(row, column, options)
    return chosen


def _index(row: Row, column: str, options: int) -> int:
    text = row.required(column).removesuffix(".0")
    if text not in map(str, range(options)):
        raise row.error(f"`{column}` is {text!r}. Give an index from 0 to {options - 1}.")
    return int(text)
