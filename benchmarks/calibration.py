"""Training, filtering and retraining a fine-tuned calibrator, beside a plain PyTorch loop.

python -m benchmarks.calibration [--data FOLDER] [--device cuda]
"""

import tempfile
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks import timing
from deconfound import hub
from deconfound.data.question_sets import read_file
from deconfound.data.question_settings import QuestionData
from deconfound.dcvc import heads, vcda
from deconfound.dcvc.examples import Examples, Texts
from deconfound.dcvc.objective import Calibration
from deconfound.dcvc.settings import CalibratorSettings, VcdaSettings
from deconfound.dcvc.terms import Terms
from deconfound.pipelines.dcvc.phases import Phases
from deconfound.pipelines.dcvc.sequence import train_all
from deconfound.pipelines.dcvc.training import DcvcTraining, Recipe
from deconfound.runtime import loop
from deconfound.runtime.settings import TrainSettings
from deconfound.runtime.worker import Worker
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.arrays import normalised
from deconfound.text_encoder import TextEncoder
from testbed import tiny_models

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VCDA = VcdaSettings()
TRAIN = TrainSettings(epochs=1, batch_size=16, learning_rate=1e-4)


class Plain(torch.nn.Module):
    """The same head and loss, on batches that the tokenizer pads."""

    def __init__(self, recipe: Recipe, examples: Examples, device: torch.device) -> None:
        super().__init__()
        encoder = TextEncoder(recipe.encoder.name, 128, **recipe.encoder.arguments)
        self.encoder, self.tokenizer = encoder.model, encoder.tokenizer
        self.head, self.examples, self.recipe = heads.GatedHead(encoder.width), examples, recipe
        self.device = device
        self.to(device)

    def features(self, questions: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        texts = self.examples.texts
        pairs = [(texts.questions[i], option) for i in questions for option in texts.options[i]]
        inputs = self.tokenizer(
            pairs, padding=True, truncation=True, max_length=128, return_tensors="pt"
        )
        with loop.autocast(TRAIN, self.device):
            states = self.encoder(**inputs.to(self.device)).last_hidden_state.float()
        mask = inputs["attention_mask"][..., None]
        h = ((states * mask).sum(1) / mask.sum(1)).view(len(questions), 4, -1)
        return h, torch.ones(h.shape[:2], dtype=torch.bool, device=self.device)

    def losses(self, samples: vcda.Virtual, rows: np.ndarray) -> torch.Tensor:
        h, mask = self.features(samples.origins[rows])
        terms, text = self.head(h, mask)
        full, blind, labels = (
            torch.tensor(array[rows], device=self.device)
            for array in (samples.full, samples.blind, samples.labels)
        )
        entropy = heads.cross_entropy(terms.scores(full.float(), blind.float()), mask, labels)
        return entropy + self.recipe.settings.alpha * heads.text_spread(text, mask)

    @torch.no_grad()
    def terms(self, questions: np.ndarray) -> Terms:
        parts = [
            self.eval().head(*self.features(part))[0]
            for part in np.array_split(questions, -(-len(questions) // 32))
        ]
        return Terms(
            *(torch.cat([getattr(p, name) for p in parts]).cpu().numpy() for name in vars(parts[0]))
        )

    def fit(self, virtual: vcda.Virtual) -> Plain:
        samples, weights = with_originals(self.examples, virtual)
        with torch.no_grad():
            self.eval().head.adapt(*self.features(samples.origins[:128]))
        groups = [*self.head.parameter_groups(1e-3), {"params": self.encoder.parameters()}]
        optimizer = torch.optim.AdamW(groups, TRAIN.learning_rate, fused=True)
        holdout, order = (
            np.flatnonzero(self.examples.is_holdout),
            np.random.default_rng(0).permutation(len(weights)),
        )
        self.terms(holdout)  # the untrained model is a candidate, as in the product
        self.train()
        for start in range(0, len(order), TRAIN.batch_size):
            rows = order[start : start + TRAIN.batch_size]
            weight = torch.tensor(weights[rows], device=self.device)
            optimizer.zero_grad()
            ((self.losses(samples, rows) * weight).sum() / weight.sum()).backward()
            torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimizer.step()
        self.terms(holdout)
        return self


def with_originals(examples: Examples, virtual: vcda.Virtual) -> tuple[vcda.Virtual, np.ndarray]:
    fit = np.flatnonzero(~examples.is_holdout)
    own = vcda.Virtual(
        fit, examples.labels[fit], examples.full[fit], examples.blind[fit], np.ones(len(fit))
    )
    joined = {
        name: np.concatenate([array, virtual.arrays[name]]) for name, array in own.arrays.items()
    }
    return vcda.Virtual(**joined), np.repeat([1.0, VCDA.weight], [len(fit), len(virtual.labels)])


def _plain(recipe: Recipe, examples: Examples, kept: vcda.Virtual, device: torch.device) -> None:
    """It retrains on the samples that the product kept, so that both do the same work."""
    first = Plain(recipe, examples, device).fit(vcda.Virtual.none(4))
    first.terms(np.repeat(np.flatnonzero(~examples.is_holdout), VCDA.count))  # each virtual sample
    Plain(recipe, examples, device).fit(kept)


def _loss_gap(phases: Phases, kept: vcda.Virtual, device: torch.device) -> float:
    """Between the two sides' mean training loss, at the same weights and without dropout."""
    examples, recipe = phases.examples, phases.recipe
    task = Calibration(phases.features(examples.texts), examples, kept, recipe.settings, 0, device)
    plain = Plain(recipe, examples, device).eval()
    with torch.no_grad(), loop.autocast(TRAIN, device):
        for parameter in task.model.head.parameters():
            parameter.normal_(0, 0.1)
        plain.head.load_state_dict(task.model.head.state_dict())
        samples, weights = with_originals(examples, kept)
        rows = np.flatnonzero(samples.origins <= samples.origins[31])
        expected = (plain.losses(samples, rows).cpu().numpy() * weights[rows]).sum() / 32
        found = task.loss(np.arange(32)).item() / 32
    return timing.largest_gap([expected], [found], 1e-4 if device.type == "cpu" else 5e-2)


def _texts(data, count: int) -> Texts:
    if data:
        root = data / "socialiq2"
        settings = QuestionData(format="socialiq", root=str(root))
        questions = read_file(str(root / "qa/qa_train.json"), "train", settings)
        questions = questions[:: len(questions) // count][:count]
        return Texts([q.text for q in questions], [q.options for q in questions])
    rng = np.random.default_rng(0)
    words = [
        " ".join(rng.choice(["the", "sun", "tree", "is", "red"], n))
        for n in 2 + rng.poisson(rng.gamma(4, 3, 5 * count))
    ]
    return Texts(words[:count], np.reshape(words[count:], (count, 4)).tolist())


def _encoder(device: str, folder: str) -> hub.Pinned:
    if device == "cpu":
        return hub.pin(ENCODER, "encoder")
    transformers.RobertaModel(transformers.RobertaConfig(pad_token_id=0)).save_pretrained(folder)
    tiny_models.tokenizer().save_pretrained(folder)
    return hub.pin(folder, "encoder")


def main(argv: Sequence[str] | None = None) -> dict[str, dict]:
    options = timing.parse(argv, __doc__)
    count, device = (320 if options.device == "cpu" else 4096), torch.device(options.device)
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, count)
    full, blind = (
        normalised(k * np.eye(4)[labels] + rng.normal(size=(count, 4))) for k in (1.2, 0.6)
    )
    examples = Examples(
        _texts(options.data, count), full, blind, labels, np.arange(count) % 10 == 9
    )
    timed = partial(timing.timed, device=options.device)
    with tempfile.TemporaryDirectory() as scratch:
        recipe = Recipe(
            CalibratorSettings(), _encoder(options.device, f"{scratch}/encoder"), TRAIN, 0
        )
        first, second = (
            DcvcTraining(Workspace.open(f"{scratch}/{n}"), recipe, VCDA, examples, True)
            for n in "ab"
        )
        Plain(recipe, examples, device).terms(np.arange(8))  # warm-up
        fast, trained = timed(train_all, first, Worker(device))
        kept = trained.rounds[0].virtual(first.workspace)
        kept = vcda.Virtual(**kept.arrays, weight=VCDA.weight)
        if not len(kept.labels):
            raise SystemExit("No virtual sample was kept, so the product did not retrain.")
        with timing.stock_kernels():
            same_kernels, _ = timed(train_all, second, Worker(device))
            plain, _ = timed(_plain, recipe, examples, kept, device)
        gap = _loss_gap(Phases(first.workspace, Worker(device), recipe, examples), kept, device)
    more = {
        "ratio_stock_kernels": plain / same_kernels,
        "questions": count,
        "kept": len(kept.labels),
    }
    return {"calibrate": timing.compared(plain, fast, gap) | more}


if __name__ == "__main__":
    timing.show(main())
