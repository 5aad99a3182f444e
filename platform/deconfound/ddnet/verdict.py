"""A generator's results in plain words: what it scores, what it gains, and which inputs it uses."""

from collections.abc import Mapping

from deconfound.ddnet.settings import MODALITIES, DDNetSettings, Modality
from deconfound.evaluation.audit.verdict import IGNORES, TOO_FEW, USES, judge
from deconfound.evaluation.choices import estimate_of
from deconfound.evaluation.glossary import METRICS, ROWS
from deconfound.evaluation.report import Bar, Chart, Section
from deconfound.evaluation.table import Rows, shown, with_interval

_INPUTS: dict[Modality, str] = {"image": "image", "event": "text", "place": "place"}
_NAMES = {"bleu2": "BLEU-2", "meteor": "METEOR", "cider": "CIDEr", "nll": "NLL"}
_TOO_FEW = "Too few events to tell."
_UNMEASURED = "Which inputs it uses is measured by `deconfound audit RUN`."

type Row = Mapping[str, float | None]


def name_of(settings: DDNetSettings) -> str:
    """Returns what a report calls the model that a job trains."""
    return "Baseline" if settings.routing == "none" else "DDNet"


def headline(rows: Rows, name: str) -> str:
    """Says whether the intervention helps."""
    if rows["ddnet"]["bleu2"] is None:
        return "The validation split has no references, so its generations are not scored."
    if not (lead := estimate_of(rows["ddnet"], "vs_baseline/cider")):
        if name == "Baseline":
            return "This is the baseline, with no intervention."
        return "Whether the intervention helps was not measured."
    if lead.is_within_noise:
        return "The intervention makes no clear difference."
    return f"The intervention {'helps' if lead.mean > 0 else 'hurts'}."


def finding(settings: DDNetSettings, strategy: str, rows: Rows, groups: int) -> list[str]:
    """Says whether the intervention helps, what each row scored, and which inputs are used."""
    own, name = rows["ddnet"], name_of(settings)
    sentences = [headline(rows, name)]
    if own["bleu2"] is None:
        return sentences
    sentences.append(
        f"With routing `{settings.routing}` and {strategy} decoding it has {_summary(own)}."
    )
    if "baseline" in rows:
        sentences.append(
            f"The same model without the intervention has {_summary(rows['baseline'])}: "
            f"a difference in CIDEr of {with_interval('vs_baseline/cider', own)}. That interval is "
            "over images, for one seed of each, so repeat both before trusting a small difference."
        )
    else:
        sentences.append(
            "Decoding alone moves these a lot, so compare only runs that share a decoder."
        )
    return sentences + on_context(own, groups)


def gaps(rows: Rows, name: str) -> list[str]:
    """Says what a run did not measure, and how to."""
    found = []
    if "baseline" not in rows and name != "Baseline":
        found.append("What the intervention adds: `evaluate.baseline=true` also trains without it.")
    return found + ([] if "nll" in rows["ddnet"] else [_UNMEASURED])


def chart(rows: Rows, name: str) -> Chart | None:
    """Shows each row's CIDEr, and the result's with another event's input of each kind."""
    if (own := rows["ddnet"])["cider"] is None:
        return None
    bars = [Bar.of(name if row == "ddnet" else ROWS[row], rows[row], "cider") for row in rows]
    for modality, what in _INPUTS.items():
        if (metric := f"given/{modality}/cider") in own:
            bars.append(Bar.of(f"{name}, with another event's {what}", own, metric, is_muted=True))
    return Chart("Agreement with the references (CIDEr × 100, higher is better)", bars)


def uses_context(row: Row, groups: int) -> bool | None:
    """Says whether any input's gain has an interval above 0; None if none has an interval."""
    found = [judge(estimate_of(row, _gain(name)), groups).uses_context for name in MODALITIES]
    return None if set(found) == {None} else any(found)


def on_context(row: Row, groups: int) -> list[str]:
    """Gives the verdict on the context as a whole, and then on each input."""
    measured = {name: gain for name in MODALITIES if (gain := estimate_of(row, _gain(name)))}
    if not measured:
        return [_UNMEASURED]
    verdicts = {name: judge(gain, groups).headline for name, gain in measured.items()}
    found = set(verdicts.values())
    lines = [USES if USES in found else _TOO_FEW if TOO_FEW in found else IGNORES]
    for name, verdict in verdicts.items():
        own = f"its {_INPUTS[name]}"
        said = {USES: f"It uses {own}", IGNORES: f"It does not use {own}"}
        lines.append(
            f"{said.get(verdict, f'Whether it uses {own} is unclear')}: beside another event's, "
            f"the right one lowers the references' NLL by {with_interval(_gain(name), row)} and "
            f"changes CIDEr by {with_interval(_gain(name, 'cider'), row)}."
        )
    return lines


def sections(rows: Rows) -> list[Section]:
    """Shows the paired differences from the baseline, and each input's context gain."""
    names = [name for name in rows["ddnet"] if "/" not in name]
    leads = [
        [METRICS[name], with_interval(key, rows["ddnet"]), f"{p:.3f}"]
        for name in names
        if (p := rows["ddnet"].get(f"{(key := f'vs_baseline/{name}')}/p")) is not None
    ]
    gains = [
        [ROWS[row], _INPUTS[name], *(with_interval(_gain(name, metric), own) for metric in _NAMES)]
        for row, own in rows.items()
        for name in MODALITIES
        if _gain(name) in own
    ]
    paired = "DDNet less the baseline, with 95% intervals and paired tests that resample images."
    swapped = (
        "How much better the model does with an event's own input than with another event's. Above "
        "0 it uses that input. NLL is in nats a token, and the others are times 100."
    )
    made = [
        Section("Beside the baseline", [paired], [["Metric", "Difference", "p"], *leads]),
        Section("Context gain", [swapped], [["", "Input", *_NAMES.values()], *gains]),
    ]
    return [section for section in made if section.table and len(section.table) > 1]


def _gain(modality: Modality, metric: str = "nll") -> str:
    return f"context_gain/{modality}/{metric}"


def _summary(row: Row) -> str:
    return f"BLEU-2 {shown('bleu2', row['bleu2'])} and CIDEr {shown('cider', row['cider'])}"
