"""The training loop of every method. Needs no Ray."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np
import torch

from deconfound.errors import DeconfoundError
from deconfound.runtime.checkpoint import Checkpoints
from deconfound.runtime.records import History, PhaseRole, Point, Step
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Entry

_SORTED_TOGETHER = 50
"""Batches that are sorted by length as one pool: more wastes less padding and shuffles less."""


class Objective(Protocol):
    """A model with its data. Examples are named by index. The model is on the worker's device."""

    @property
    def model(self) -> torch.nn.Module:
        """Returns the network to train."""

    @property
    def lengths(self) -> np.ndarray:
        """Returns each training example's length in tokens."""

    @property
    def weights(self) -> np.ndarray:
        """Returns what each training example counts for in the mean loss, such as 1 or its
        labels.
        """

    @property
    def holdout_lengths(self) -> np.ndarray:
        """Returns each holdout example's length in tokens."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's groups. One without `lr` takes `train.learning_rate`."""

    def loss(self, indices: np.ndarray) -> torch.Tensor:
        """Returns the loss summed over these training examples, of which there is at least one."""

    def holdout(self, indices: np.ndarray) -> Mapping[str, float]:
        """Returns sums over these holdout examples.

        Each, `loss` among them, is divided by `weight`.
        """


def like_length_batches(
    lengths: np.ndarray, size: int, rng: np.random.Generator | None = None
) -> list[np.ndarray]:
    """Returns batches of indices with little padding: shuffled by `rng`, or else longest first."""
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    pool_size = max(1, len(order)) if rng is None else size * _SORTED_TOGETHER
    batches = []
    for start in range(0, len(order), pool_size):
        pool = order[start : start + pool_size]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        batches += [pool[i : i + size] for i in range(0, len(pool), size)]
    return batches if rng is None else [batches[i] for i in rng.permutation(len(batches))]


def autocast(settings: TrainSettings, device: torch.device) -> torch.autocast:
    """Returns the context in which a forward pass has the job's precision."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    enabled = settings.precision == "bfloat16" or (settings.precision == "auto" and native)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def compute_gradient(
    objective: Objective,
    batch: np.ndarray,
    settings: TrainSettings,
    worker: Worker,
    pieces: int | None = None,
) -> torch.Tensor:
    """Set each `.grad` to that of the whole batch's mean loss. Returns this worker's loss sum."""
    objective.model.zero_grad()
    weight = float(objective.weights[batch].sum())
    total = torch.zeros((), device=worker.device)
    for piece in np.array_split(
        batch[worker.rank :: worker.count], pieces or settings.accumulation
    ):
        if len(piece):
            with autocast(settings, worker.device):
                loss = objective.loss(piece)
            (loss / weight).backward()
            total += loss.detach()
    if worker.count > 1:
        worker.sum_gradients(p for p in objective.model.parameters() if p.requires_grad)
    return total


def evaluate(objective: Objective, settings: TrainSettings, worker: Worker) -> dict[str, float]:
    """Returns the holdout's metrics, named `holdout_*`."""
    assert settings.batch_size
    size = 2 * math.ceil(settings.batch_size / worker.count / settings.accumulation)
    objective.model.eval()
    with torch.no_grad(), autocast(settings, worker.device):
        parts = worker.map(objective.holdout, like_length_batches(objective.holdout_lengths, size))
    sums: dict[str, float] = defaultdict(float)
    for part in parts:
        for name, value in part.items():
            sums[name] += float(value)
    weight = sums.pop("weight")
    return {f"holdout_{name}": value / weight for name, value in sums.items()}


def fit(
    objective: Objective,
    settings: TrainSettings,
    worker: Worker,
    entry: Entry,
    *,
    phase: str,
    seed: int,
    role: PhaseRole | None = None,
    turns: Sequence[Sequence[torch.nn.Parameter]] = (),
) -> History:
    """Train, going on from `entry`'s checkpoint, and leave the best epoch's weights in the model.

    `settings` must have its defaults filled in, and all workers the same initial weights.
    With `turns`, each batch gets a step for each of them, in which the other parameters are frozen.
    """
    assert settings.epochs and settings.batch_size and settings.learning_rate
    model = objective.model
    optimizer = torch.optim.AdamW(
        objective.parameter_groups(),
        lr=settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    peaks = [group["lr"] for group in optimizer.param_groups]
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    waiting = [list(set(parameters) - set(turn)) for turn in turns] or [[]]
    per_epoch = math.ceil(len(objective.lengths) / settings.batch_size)
    steps = per_epoch * settings.epochs
    checkpoints = Checkpoints(entry, settings.checkpoint_seconds)
    history, step, pieces = History(), 0, settings.accumulation
    best: dict[str, torch.Tensor] = {}
    running = torch.zeros((), device=worker.device)

    def end_epoch(**metrics: float) -> None:
        metrics |= evaluate(objective, settings, worker)
        if not all(map(math.isfinite, metrics.values())):
            raise DeconfoundError(f"{phase}: the loss is not finite. Lower the learning rates.")
        history.epochs.append(metrics)
        epoch = len(history.epochs) - 1
        if history.best_epoch == epoch:
            best.update({name: t.to("cpu", copy=True) for name, t in _trained(model).items()})
        so_far = history.best["holdout_loss"]
        worker.report(Point(phase, epoch, metrics, role, so_far, step / steps))

    if state := checkpoints.load():
        model.load_state_dict(state["model"], strict=False)
        optimizer.load_state_dict(state["optimizer"])
        history, step, best = History(**state["history"]), state["step"], state["best"]
        running += state["running"] / worker.count
    else:
        end_epoch()

    while step < steps:
        epoch, done = divmod(step, per_epoch)
        rng = np.random.default_rng([seed, epoch])
        model.train()
        for batch in like_length_batches(objective.lengths, settings.batch_size, rng)[done:]:
            _seed_dropout(seed, step, worker)
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * _rate(step, steps, settings.warmup)
            for frozen in waiting:
                with _frozen(frozen):
                    loss_sum, pieces = _gradient_that_fits(
                        objective, batch, settings, pieces, worker
                    )
                running += loss_sum / len(waiting)
                torch.nn.utils.clip_grad_norm_(parameters, settings.max_gradient_norm, foreach=True)
                optimizer.step()
            step += 1
            worker.report(Step(f"Training {phase}", step, steps))
            if step % per_epoch == 0:
                loss = sum(worker.gather(running.item())) / float(objective.weights.sum())
                running.zero_()
                end_epoch(train_loss=loss)
            if worker.is_first and checkpoints.is_due():
                checkpoints.save(
                    {
                        "model": _trained(model),
                        "optimizer": optimizer.state_dict(),
                        "history": asdict(history),
                        "step": step,
                        "best": best,
                        # An estimate with several workers, since the others' sums are not here.
                        "running": running.item() * worker.count,
                    }
                )

    model.load_state_dict(best, strict=False)
    model.zero_grad()
    model.eval()
    if worker.is_first:
        checkpoints.remove()
    return history


def _gradient_that_fits(
    objective: Objective, batch: np.ndarray, settings: TrainSettings, pieces: int, worker: Worker
) -> tuple[torch.Tensor, int]:
    """Computes the gradient, in more pieces if GPU memory runs out, and says how many it took."""
    while True:
        try:
            return compute_gradient(objective, batch, settings, worker, pieces), pieces
        except torch.OutOfMemoryError:
            if pieces * worker.count >= len(batch):
                raise
            pieces *= 2


@contextmanager
def _frozen(parameters: Sequence[torch.nn.Parameter]) -> Iterator[None]:
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


def _rate(step: int, steps: int, warmup: float) -> float:
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / (steps - rising)


def _seed_dropout(seed: int, step: int, worker: Worker) -> None:
    """Seeds every step, so that a resumed run draws what an undisturbed one does."""
    value = int(np.random.SeedSequence([seed, step, worker.rank]).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if worker.device.type == "cuda":
        torch.cuda.manual_seed(value)


def _trained(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    frozen = {n for n, p in model.named_parameters(remove_duplicate=False) if not p.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}
