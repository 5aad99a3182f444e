"""An audit's result in plain words."""

from dataclasses import dataclass

from deconfound.evaluation.audit.cues import CUES
from deconfound.evaluation.audit.measures import SHORTCUTS
from deconfound.evaluation.choices import estimate_of
from deconfound.evaluation.statistics import Estimate
from deconfound.evaluation.table import Rows

USES = "The model uses its context."
IGNORES = "The model does not use its context."
TOO_FEW = "Too few questions to tell."
SMALL_GAIN = 0.05
"""A model whose gain is shown to lie below this, and not above 0, does not use its context."""
_POWER = 1.43
"""A gain of this many half-widths of a 95% interval is detected four times in five."""
_UNSEEN_GROUPS, _FEWEST_GROUPS = 3, 6
"""What no group showed may still hold in 3 groups' worth, and a sign test needs 6 to agree."""
HOW_TO_RUN_BLIND = (
    "Run the same model on the same questions without their media, and add `--blind FILE`. In "
    "lmms-eval, copy the task's YAML, set its doc_to_visual to a function that returns [], and run "
    "it with --include_path and --log_samples. In VLMEvalKit, keep only the items of type text in "
    "what the data set's build_prompt returns. Or let `deconfound audit JOB` score both."
)


@dataclass(frozen=True)
class Verdict:
    """Whether a model's context helps it."""

    headline: str
    uses_context: bool | None
    """Whether the gain's interval lies above 0; None if there is no interval."""
    smallest_gain: float | None = None
    """The smallest gain that these questions would have shown four times in five."""


def judge(gain: Estimate | None, groups: int) -> Verdict:
    """Gives the verdict on a context gain that was measured over so many groups."""
    if gain is None:
        return Verdict("Context gain was not measured, since there is no blind run.", None)
    if gain.low is None or gain.high is None:
        return Verdict(TOO_FEW, None)
    smallest = min(1.0, max(_POWER * (gain.high - gain.low) / 2, _FEWEST_GROUPS / groups))
    if gain.low > 0:
        return Verdict(USES, True, smallest)
    is_small = max(gain.high, gain.mean + _UNSEEN_GROUPS / groups) < SMALL_GAIN
    return Verdict(IGNORES if is_small else TOO_FEW, False, smallest)


def in_words(verdict: Verdict, rows: Rows, questions: int, groups: int) -> list[str]:
    """Returns the paragraphs that open the output: on the model, and then on the benchmark."""
    size = f"{questions:,} questions" + (
        f" in {groups:,} group{'s' * (groups > 1)}" if groups < questions else ""
    )
    if "raw" not in rows:
        model = [f"No model was audited, only the {size}."]
    elif not (gain := estimate_of(rows["raw"], "context_gain")):
        accuracy = f"The model gets {rows['raw']['accuracy']:.2%} of {size} right."
        model = [f"{verdict.headline} {accuracy}", HOW_TO_RUN_BLIND]
    else:
        model = [
            f"{verdict.headline} Accuracy is {rows['raw']['accuracy']:.2%} with the context and "
            f"{rows['blind']['accuracy']:.2%} blind: a gain of {_points(gain)}."
        ]
        if verdict.smallest_gain is None:
            model[0] += f" The {size} give no interval."
        else:
            model[0] += (
                f" The smallest gain that {size} would reliably show is "
                f"{100 * verdict.smallest_gain:.1f} points."
            )
        if gain.high is not None and gain.high < 0:
            model.append("It does worse with the context. Check that the runs are not swapped.")
    return model + _on_unread(verdict, rows) + _on_the_benchmark(rows)


def _on_unread(verdict: Verdict, rows: Rows) -> list[str]:
    counts = [
        f"{count:,} {side}"
        for row, side in (("raw", "with the context"), ("blind", "blind"))
        if (count := rows.get(row, {}).get("count/unread"))
    ]
    if not counts:
        return []
    text = f"Replies that name no option count as wrong: {' and '.join(counts)}."
    if read := estimate_of(rows["raw"], "gain_where_read"):
        text += f" Where both replies name one, the gain is {_points(read)}."
    if verdict.uses_context and (read is None or read.low is None or read.low <= 0):
        text += " So the gain may only show that the model declines to guess."
    return [text]


def _on_the_benchmark(rows: Rows) -> list[str]:
    if not (own := rows.get(SHORTCUTS)) or not (lead := estimate_of(own, "vs_chance")):
        return []
    figures = (
        f"a model of the text alone gets {own['accuracy']:.2%}, where chance is {own['chance']:.2%}"
    )
    if lead.is_within_noise or lead.mean < 0:
        return [f"No shortcut was found in the benchmark: {figures}."]
    strongest = max(CUES, key=lambda cue: own[f"vs_chance_by/{cue}"] or 0)
    return [f"The benchmark has shortcuts: {figures}. Its best cue is {CUES[strongest]}."]


def _points(gain: Estimate) -> str:
    if gain.low is None or gain.high is None:
        return f"{100 * gain.mean:+.2f} points"
    interval = f"{100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
    return f"{100 * gain.mean:+.2f} points (95% interval {interval})"
