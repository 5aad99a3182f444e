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
