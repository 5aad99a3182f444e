"""DeSIQ's perturbations (Guo et al., 2023), which swap in options from other videos' questions."""

import random
from collections.abc import Sequence
from dataclasses import replace

from deconfound.data.questions import Question
from deconfound.errors import InputError

_TRIES = 1000


def perturb(questions: Sequence[Question], kind: str, seed: int) -> list[Question]:
    """Replace (R) the Incorrect options or the Answer With (W) others' Incorrect ones or Answers.

    `kind` is riwa, riwi, rawi or rawa. Give one split at a time. Labels keep their positions.
    """
    replace_answer, with_answers = kind[1] == "a", kind[3] == "a"
    if any(q.answer is None or q.logits_full for q in questions):
        raise InputError("data.perturb needs labelled questions without logits. Remove the key.")
    donors = [
        (question.group, option)
        for question in questions
        for i, option in enumerate(question.options)
        if (i == question.answer) == with_answers
    ]
    rng = random.Random(seed)

    def draw(question: Question, taken: Sequence[str]) -> str:
        for _ in range(_TRIES):
            group, option = rng.choice(donors)
            if group != question.group and option not in taken:
                return option
        raise InputError(f"data.perturb: too few other videos to draw options for {question.id}.")

    changed = []
    for question in questions:
        options = list(question.options)
        for i in range(len(options)):
            if (i == question.answer) == replace_answer:
                options[i] = draw(question, [*options, *question.options])
        changed.append(replace(question, options=tuple(options)))
    return changed
