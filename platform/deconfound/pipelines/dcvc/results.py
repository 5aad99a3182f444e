"""What DCVC adds to a run: its rows of the table, its curves, and a record of each VCDA round."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from deconfound.data.questions import LETTERS
from deconfound.dcvc import baselines
from deconfound.dcvc.vcda import CONFIDENCE_EDGES
from deconfound.evaluation import plots
from deconfound.evaluation.report import Figure, Section
from deconfound.evaluation.table import shown
from deconfound.evaluation.table_files import as_csv, parquet_bytes
from deconfound.pipelines.choices.results import ResultRow, Rule
from deconfound.pipelines.choices.scores import ScoreTable
from deconfound.pipelines.dcvc.decisions import Decisions
from deconfound.pipelines.dcvc.training import UNREAD, DcvcTraining, Phase, Round, Trained
from deconfound.runtime.records import Record
from deconfound.scoring.arrays import list_column

CONFIDENCE_PLOT = "filter_confidence.png"
_SAMPLES_AS_TEXT = 200
_MEANINGS = {
    "temperature": "raw scores divided by one fitted number",
    "vdd": "raw probabilities divided by the blind ones",
    "vdd_contrastive": "raw scores pushed away from the blind ones, among plausible options",
    "batch_calibration": "raw scores less each letter's mean",
    "pride": "raw scores less a letter prior estimated from shifted options",
    "text_only": "the calibrator's encoder and training with no model scores: the control",
    "reader": "a text model fine-tuned on question, subtitles and option",
    "paper": "the paper's calibrator head, without VCDA",
    "dc": "the calibrator before VCDA, the augmentation with noisy scores and flipped labels",
    "dc_vcda": "the calibrator after VCDA's last round",
    "prior": "all that the text gives away: word cues, the encoder and the blind scores, mixed",
    "deconfounded": "the context's evidence alone, from a head that was fitted against the prior",
    "recombined": "that evidence plus the prior",
    "dcvc": "whichever calibrator did best on the holdout: the result, and the saved model",
}
"""The rows that DCVC adds to the table, in order."""
_CONDITIONS: dict[str, Any] = {"reader": "none", "deconfounded": "with_a_context"}
_MAY_GUESS = ("prior", "text_only", UNREAD, "paper", "dc", "dc_vcda")
"""The rows with a text encoder of their own, each of which may have learnt shortcuts."""


def added_rows(
    decisions: Decisions,
    table: ScoreTable,
    shifts: Mapping[int, np.ndarray],
    systems: Mapping[str, ResultRow],
) -> dict[str, ResultRow]:
    """Returns the baselines' and the calibrators' rows for a table. `shifts` are PriDe's.

    The rows of `systems` go beside `reader`.
    """
    rules: dict[str, Rule | None] = {
        "vdd": partial(baselines.vdd, blind=table.blind),
        "vdd_contrastive": partial(baselines.vdd_contrastive, blind=table.blind),
        "batch_calibration": baselines.batch_calibration,
        **decisions.rules(table),
    }
    if not table.has_blind:
        rules |= dict.fromkeys(("vdd", "vdd_contrastive"))
    if shifts:
        # The shifted passes saw the right context, so they answer under no other.
        rules["pride"] = lambda scores: baselines.pride(scores, shifts, scores is table.full)
    rows = {}
    for name, meaning in _MEANINGS.items():
        if name in rules:
            conditions, floor = _CONDITIONS.get(name, "all"), decisions.floors.get(name)
            rows[name] = ResultRow(meaning, rules[name], conditions, floor)
        rows |= systems if name == "reader" else {}
    return rows


def unaided_answers(decisions: Decisions, table: ScoreTable) -> list[np.ndarray]:
    """Returns the log-probabilities of the model and of each trained row, given no context."""
    rules = decisions.rules(table)
    return [table.blind, *(rules[row](table.blind) for row in _MAY_GUESS if row in rules)]


def training_record(training: DcvcTraining, trained: Trained, train: ScoreTable) -> Record:
    """Returns the holdout's metrics and curves, with a nested run for each VCDA round."""
    ids, curves = [question.id for question in train.questions], trained.phases + trained.controls
    holdout = {
        row: {"nll": phase.best["holdout_loss"], "accuracy": phase.best["holdout_accuracy"]}
        for row, phase in trained.by_row.items()
    }
    if separation := trained.separation:
        curves.append(separation.network)
        holdout |= {"prior": separation.prior_holdout, "recombined": separation.chosen.holdout}
        holdout.setdefault("dcvc", holdout["recombined"])
    holdout.pop(UNREAD, None)
    metrics = {f"holdout/{row}/{n}": v for row, own in holdout.items() for n, v in own.items()}
    return Record(
        metrics=metrics,
        points=[
            point for phase in curves if phase.name != UNREAD for point in phase.points(phase.name)
        ],
        children=[
            _round_record(training, ids, number, round_, *trained.phases[number - 1 : number + 1])
            for number, round_ in enumerate(trained.rounds, 1)
        ],
    )


def _round_record(
    training: DcvcTraining, ids: list[str], number: int, round_: Round, before: Phase, after: Phase
) -> Record:
    report, examples = round_.report, training.examples
    virtual = round_.virtual(training.workspace)
    samples = {
        "id": pa.array(ids, pa.string()).take(virtual.origins),
        "label": examples.labels[virtual.origins],
        "new_label": virtual.labels,
        "confidence": virtual.confidence,
        "logp_full": list_column(virtual.full),
        "logp_blind": list_column(virtual.blind),
    }
    readable: list[list[object]] = [["id", "question", "answer", "new answer", "confidence"]]
    for i in np.argsort(-virtual.confidence, kind="stable")[:_SAMPLES_AS_TEXT]:
        origin = virtual.origins[i]
        answers = [
            examples.texts.options[origin][j] for j in (examples.labels[origin], virtual.labels[i])
        ]
        question, confidence = examples.texts.questions[origin], round(virtual.confidence[i], 3)
        readable.append([ids[origin], question, *answers, confidence])
    flips = [
        [LETTERS[old], LETTERS[new], flipped, report.kept_table[old][new]]
        for old, line in enumerate(report.flipped_table)
        for new, flipped in enumerate(line)
        if old != new
    ]
    return Record(
        name=f"VCDA round {number}",
        note=(
            f"Of {report.generated} virtual samples, {report.flipped} flipped and {report.kept} "
            f"were kept. Holdout accuracy went from {before.best['holdout_accuracy']:.2%} to "
            f"{after.best['holdout_accuracy']:.2%}. The flips and the samples are under Artifacts."
        ),
        params={"round": number, "filter": before.name, "vcda": training.vcda.model_dump()},
        metrics={
            "generated": report.generated,
            "flipped": report.flipped,
            "kept": report.kept,
            "repeated_mistakes": report.repeated_mistakes,
            "filter_train_accuracy": report.filter_train_accuracy,
            "holdout_accuracy_before": before.best["holdout_accuracy"],
            "holdout_accuracy_after": after.best["holdout_accuracy"],
            "holdout_nll_before": before.best["holdout_loss"],
            "holdout_nll_after": after.best["holdout_loss"],
        },
        files={
            "flip_table.csv": as_csv([["from", "to", "flipped", "kept"], *flips]).encode(),
            "kept_samples.parquet": parquet_bytes(pa.table(samples)),
            "most_confident_samples.csv": as_csv(readable).encode(),
            CONFIDENCE_PLOT: plots.filter_confidence(
                CONFIDENCE_EDGES,
                report.flipped_confidence,
                report.kept_confidence,
                training.vcda.threshold,
            ),
        },
    )


def separation_section(trained: Trained) -> Section:
    """Shows the evidence head, before and after each VCDA round, and what `dcvc` became."""
    assert trained.separation
    table = [
        ["Augmentation round", "Virtual samples", "Weight of the scores", "Of the blind scores"]
    ]
    table[0] += ["Holdout log loss, with the prior", ""]
    for number, fit in enumerate(trained.separation.fits):
        weights = [f"{weight:+.3f}" for weight in (fit.head.full_weight, fit.head.blind_weight)]
        mark = "chosen" if fit is trained.separation.chosen else ""
        nll = shown("nll", fit.holdout["nll"])
        table.append([str(number or "none"), str(fit.virtual_samples), *weights, nll, mark])
    is_first = trained.chosen is trained.phases[0]
    became = f"the calibrator {'before' if is_first else 'after'} augmentation"
    became = "evidence plus prior" if trained.is_recombined else became
    text = (
        "The evidence head weighs the model's log-probabilities with and without its context. The "
        "nearer the two weights come to cancelling, the more of the model's answer was prior. "
        f"The calibrated model is {became}."
    )
    return Section("Evidence and prior", [text], table, is_folded=True)


def rounds_section(rounds: Sequence[Record]) -> Section:
    """Shows what each VCDA round kept, and what that did on the holdout."""
    table = [["Round", "Generated", "Flipped", "Kept", "Filter's training accuracy\n%"]]
    table[0] += ["Holdout accuracy\n%", "Holdout log loss"]
    for number, metrics in enumerate((record.metrics for record in rounds), 1):
        counts = [str(metrics[name]) for name in ("generated", "flipped", "kept")]
        changes = [
            " → ".join(
                shown(name, metrics[f"holdout_{name}_{when}"]) for when in ("before", "after")
            )
            for name in ("accuracy", "nll")
        ]
        table.append([str(number), *counts, shown("", metrics["filter_train_accuracy"]), *changes])
    text = (
        "Each round adds noise to the training questions' scores, keeps the copies whose answer "
        "the calibrator then confidently changes, and trains again with them. A filter that has "
        "memorised its training labels flips little."
    )
    alt = "A histogram of how sure the filter was of each flipped sample, and which were kept"
    figures = [Figure(record.name, record.files[CONFIDENCE_PLOT], alt) for record in rounds]
    return Section("Augmentation (VCDA)", [text], table, figures, is_folded=True)
