"""The DCVC paper's Figure 2, for any data set: the answers that a model favours."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from deconfound.data.questions import LETTERS, Question
from deconfound.evaluation.plots import legend_above, new_figure, png

_SHOWN = 10
_FEWEST_OFFERS = 5
_FEWEST_ANSWERS = 4


def favoured_answers(
    questions: Sequence[Question], conditions: Mapping[str, np.ndarray]
) -> tuple[list[str], dict[str, list[float]], list[float]]:
    """Returns the answers with the most probability under the first condition, or else the letters.

    Gives their names, their mean probability under each condition, and how often they are right,
    both over the questions that offer them.
    """
    texts = [[option.casefold().rstrip(".") for option in q.options] for q in questions]
    offers = Counter(text for options in texts for text in options)
    if sum(count >= _FEWEST_OFFERS for count in offers.values()) < _FEWEST_ANSWERS:
        texts = [list(LETTERS[: len(options)]) for options in texts]
        offers = Counter(dict.fromkeys(LETTERS, _FEWEST_OFFERS))
    places = defaultdict(list)
    for i, options in enumerate(texts):
        for j, text in enumerate(options):
            if offers[text] >= _FEWEST_OFFERS:
                places[text].append((i, j))
    cells = {text: tuple(np.array(found).T) for text, found in places.items()}
    first = next(iter(conditions.values()))
    names = sorted(cells, key=lambda text: -np.exp(first[cells[text]]).sum())[:_SHOWN]
    means = {
        c: [float(np.exp(logp[cells[n]]).mean()) for n in names] for c, logp in conditions.items()
    }
    right = [float(np.mean([questions[i].answer == j for i, j in places[n]])) for n in names]
    return names, means, right


def plot_favoured_answers(
    questions: Sequence[Question], conditions: Mapping[str, np.ndarray]
) -> bytes:
    """Draws the mean probability of the favoured answers under each condition."""
    names, means, right = favoured_answers(questions, conditions)
    return plot_shares(names, means, ("how often it is right", right), "mean probability")


def plot_shares(
    names: Sequence[str],
    bars: Mapping[str, Sequence[float]],
    line: tuple[str, Sequence[float]],
    unit: str,
) -> bytes:
    """Draws grouped bars for each name, with the values that they should match as marks."""
    figure, (panel,) = new_figure(height=1.2 + len(names) * (0.16 + 0.07 * len(bars)))
    places, width = np.arange(len(names)), 0.8 / len(bars)
    for i, (label, values) in enumerate(bars.items()):
        panel.barh(places + (i + 0.5) * width - 0.4, values, width, label=label)
    panel.plot(line[1], places, "|k", markersize=14, markeredgewidth=2, label=line[0])
    labels = [name if len(name) <= 14 else f"{name[:13]}…" for name in names]
    panel.set_yticks(places, labels, parse_math=False)
    panel.set(xlabel=unit, ylim=(len(names) - 0.5, -0.5))
    legend_above(figure)
    return png(figure)
