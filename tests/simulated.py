"""Simulated scores whose language prior helps on one kind of question and misleads on another."""

import json
from pathlib import Path

import numpy as np

THINGS = ["cup", "dog", "lamp", "boat", "chair", "kite", "horse", "clock", "book", "truck", "hat"]
PLACES = ["kitchen", "garden", "street", "beach", "office", "station", "park", "attic"]
WORDS = ["red", "small", "wet", "old", "round", "soft", "loud", "tall", "cold", "new", "flat"]
HELPS = ["What is a {} in a {} usually like?", "In general, how would a {} in the {} be?"]
MISLEADS = ["What is odd about the {} in this {}?", "What is surprising about the {} in the {}?"]
EVIDENCE, PRIOR = 1.2, 1.5


def two_kinds(count, seed):
    """Rows of a table. `ideal` is Bayes' rule, which knows each question's kind."""
    rng = np.random.default_rng(seed)
    rows = []
    for i in range(count):
        helps, answer = bool(rng.integers(2)), int(rng.integers(4))
        truth = np.eye(4)[answer]
        seen = EVIDENCE * (EVIDENCE * truth + rng.normal(size=4))  # a log-likelihood
        blind = PRIOR * (PRIOR * truth * helps + rng.normal(size=4))
        wording = rng.choice(HELPS if helps else MISLEADS)
        rows.append(
            {
                "id": f"{seed}-{i}",
                "question": wording.format(rng.choice(THINGS), rng.choice(PLACES)),
                "options": rng.choice(WORDS, 4, replace=False).tolist(),
                "answer": "ABCD"[answer],
                "category": "helps" if helps else "misleads",
                "logits_full": (seen + blind).tolist(),
                "logits_blind": blind.tolist(),
                "ideal": int((seen + blind * helps).argmax()),
            }
        )
    return rows


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_two_kinds(folder, train, val):
    """A job's `data` section."""
    return {
        "train": write_rows(Path(folder, "train.jsonl"), two_kinds(train, 0)),
        "val": write_rows(Path(folder, "val.jsonl"), two_kinds(val, 1)),
    }


def scored_questions(questions, strength, seed, draws=1, redraw=False):
    """Real questions as rows, with scores in which the blind ones count `strength` times.

    The blind model leans to the usual answer, and the context shows the true one. With `redraw`
    the true answer is drawn at random, which breaks every shortcut. `ideal` uses the context alone.
    """
    rng, rows = np.random.default_rng(seed), []
    for draw in range(draws):
        for q in questions:
            usual, drawn = np.eye(len(q.options))[[q.answer, rng.integers(len(q.options))]]
            truth = drawn if redraw else usual
            blind = rng.normal(size=len(usual)) + 0.5 * usual
            seen = rng.normal(0, 0.8, len(usual)) + 1.1 * truth
            rows.append(
                {
                    "id": f"{q.id}/{draw}",
                    "group": q.group,
                    "question": q.text,
                    "options": q.options,
                    "answer": "ABCDE"[truth.argmax()],
                    "logits_full": (strength * blind + seen).tolist(),
                    "logits_blind": blind.tolist(),
                    "ideal": bool(truth[seen.argmax()]),
                }
            )
    return rows
