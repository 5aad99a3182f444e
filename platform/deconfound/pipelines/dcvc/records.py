"""DCVC's training as MLflow runs: curves, and a nested run for each VCDA round."""

import numpy as np
import pyarrow as pa

from deconfound.data.questions import LETTERS
from deconfound.dcvc.vcda import CONFIDENCE_EDGES
from deconfound.evaluation import plots
from deconfound.evaluation.formats import as_csv
from deconfound.pipelines.dcvc.training import Phase, Round, Trained, Training
from deconfound.pipelines.outputs import parquet_bytes
from deconfound.runtime.records import Point, Record

CONFIDENCE_PLOT = "filter_confidence.png"
_SAMPLES_AS_TEXT = 200


def training_record(training: Training, trained: Trained, ids: list[str]) -> Record:
    """`ids` names the training examples."""
    rows = {"dc": trained.phases[0], "dc_vcda": trained.phases[-1], "dcvc": trained.chosen}
    rows |= {phase.name: phase for phase in trained.controls}
    metrics = {}
    for row, phase in rows.items():
        metrics[f"holdout/{row}/nll"] = phase.best["holdout_loss"]
        metrics[f"holdout/{row}/accuracy"] = phase.best["holdout_accuracy"]
    return Record(
        metrics=metrics,
        points=[point for phase in trained.phases + trained.controls for point in _points(phase)],
        children=[
            _round_record(training, ids, number, round_, *trained.phases[number - 1 : number + 1])
            for number, round_ in enumerate(trained.rounds, 1)
        ],
    )


def _points(phase: Phase) -> list[Point]:
    return [Point(phase.name, epoch, metrics) for epoch, metrics in enumerate(phase.epochs)]


def _round_record(
    training: Training, ids: list[str], number: int, round_: Round, before: Phase, after: Phase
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


def list_column(logp: np.ndarray, is_null: np.ndarray | None = None) -> pa.Array:
    """Padded scores as an Arrow column of lists."""
    exists = np.isfinite(logp) if is_null is None else np.isfinite(logp) & ~is_null[:, None]
    offsets = np.concatenate([[0], exists.sum(1).cumsum()]).astype(np.int32)
    mask = None if is_null is None else pa.array(is_null)
    return pa.ListArray.from_arrays(offsets, pa.array(logp[exists], pa.float64()), mask=mask)
