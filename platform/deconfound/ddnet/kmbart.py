"""KM-BART's five pretraining tasks, on a generator with an encoder-decoder backbone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deconfound.data.events import BoxLabels, Event
from deconfound.ddnet.examples import EncodedEvents
from deconfound.ddnet.model import Generator
from deconfound.ddnet.objective import decayed_groups
from deconfound.ddnet.packing import ContextTokens, EncodedEvent
from deconfound.ddnet.region_store import BOX_WIDTH, RegionStore
from deconfound.ddnet.settings import MODALITIES, LengthSettings, PretrainingTask
from deconfound.devices import to_device

_MASKED_SHARE = 0.2
_WEIGHTS = {"kcg": 5.0, "mlm": 5.0, "mrm": 1.0, "ap": 1.0, "rp": 1.0}
_REGIONS_READ = {"mrm": 1, "ap": 1, "rp": 2}
"""The tasks that classify, with how many regions' states each one's head reads."""

type _Target = tuple[tuple[int, ...], str]
"""Places among a context's regions, and the label that goes with them."""


@dataclass(frozen=True)
class _Captions:
    encoded: EncodedEvents
    targets: list[dict[str, list[_Target]]]
    """For each caption, by task."""


class PretrainingTasks:
    """The objective: commonsense generation (KCG), masked words (MLM), masked regions' classes
    (MRM), attributes (AP) and relations (RP). Each task's loss is a mean within a caption.
    """

    def __init__(
        self,
        generator: Generator,
        parts: tuple[Sequence[Event], Sequence[Event]],
        regions: RegionStore | None,
        labels: Mapping[int, BoxLabels],
        lengths: LengthSettings,
        tasks: Collection[PretrainingTask],
    ) -> None:
        """`parts` are the captions to learn from, and the holdout."""
        self._generator, self._tasks = generator, tasks
        self._training, self._holdout = (
            _captions(generator, events, regions, labels, lengths) for events in parts
        )
        names = {
            task: sorted({name for own in self._training.targets for _, name in own[task]})
            for task in _REGIONS_READ
            if task in tasks
        }
        self._classes = {t: {n: i for i, n in enumerate(own)} for t, own in names.items() if own}
        width = generator.backbone.get_input_embeddings().weight.shape[1]
        self._heads = nn.ModuleDict(
            {
                task: nn.Sequential(
                    nn.Linear(_REGIONS_READ[task] * width, width),
                    nn.Tanh(),
                    nn.Linear(width, len(classes)),
                )
                for task, classes in self._classes.items()
            }
        )
        self.model = nn.ModuleDict({"generator": generator, "heads": self._heads})
        self._centre = self._training.encoded.mean_feature()
        if generator.region:
            generator.region.centre.copy_(torch.from_numpy(self._centre))
        self.lengths, self.holdout_lengths = (
            self._training.encoded.lengths,
            self._holdout.encoded.lengths,
        )
        self.weights = np.ones(len(self.lengths))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Returns AdamW's groups."""
        return decayed_groups(self.model)

    def loss(self, indices: np.ndarray) -> Tensor:
        """Sums the weighted tasks' losses over these captions, with new masks each time."""
        seed = int(torch.randint(1 << 31, ()))  # the loop seeds torch for each step
        return self._weighted(self._losses(self._training, indices, seed))

    def holdout(self, indices: np.ndarray) -> dict[str, float]:
        """Sums each task's loss and their weighted total, with the same masks in every epoch."""
        losses = self._losses(self._holdout, indices, 0)
        sums = {f"{task}_loss": loss.item() for task, loss in losses.items()}
        return sums | {"loss": self._weighted(losses).item(), "weight": len(indices)}

    def _weighted(self, losses: Mapping[str, Tensor]) -> Tensor:
        nothing = torch.zeros((), device=self._generator.device, requires_grad=True)
        return sum((_WEIGHTS[task] * loss for task, loss in losses.items()), nothing)

    def _losses(self, captions: _Captions, indices: np.ndarray, seed: int) -> dict[str, Tensor]:
        examples = [captions.encoded.example(i) for i in indices]
        targets = [captions.targets[i] for i in indices]
        draws = [np.random.default_rng([seed, i]) for i in indices]
        losses = {}
        if "kcg" in self._tasks and (with_sentences := [e for e in examples if e.sentences]):
            losses["kcg"] = self._writing(with_sentences)
        if "mlm" in self._tasks:
            pairs = zip(examples, draws, strict=True)
            losses["mlm"] = self._writing([self._masked_words(e.context, rng) for e, rng in pairs])
        if "mrm" in self._classes:
            chosen = [
                [target for target in own["mrm"] if rng.random() < _MASKED_SHARE]
                for own, rng in zip(targets, draws, strict=True)
            ]
            contexts = [self._masked_regions(*pair) for pair in zip(examples, chosen, strict=True)]
            losses["mrm"] = self._classifying("mrm", self._generator.encode(contexts)[0], chosen)
        if graph_tasks := [task for task in ("ap", "rp") if task in self._classes]:
            states, _ = self._generator.encode([example.context for example in examples])
            for task in graph_tasks:
                losses[task] = self._classifying(task, states, [own[task] for own in targets])
        return losses

    def _writing(self, examples: Sequence[EncodedEvent]) -> Tensor:
        counts = np.array([len(example.sentences) for example in examples])
        shares = to_device((1 / counts).repeat(counts).astype(np.float32), self._generator.device)
        return -(self._generator(examples).mean * shares).sum()

    def _masked_words(self, context: ContextTokens, rng: np.random.Generator) -> EncodedEvent:
        """Asks for the whole caption from a copy with some of its tokens masked."""
        vocabulary = self._generator.vocabulary
        mask = vocabulary.tokenizer.mask_token_id or vocabulary.tokenizer.unk_token_id
        first = len(context.regions) + 1  # after the regions and the event's marker
        caption = context.tokens[first:]
        masked = [mask if rng.random() < _MASKED_SHARE else token for token in caption]
        shown = ContextTokens(context.tokens[:first] + masked, context.regions)
        wanted = [vocabulary.token("event"), *caption, vocabulary.end]
        return EncodedEvent(shown, [wanted], np.zeros((1, len(MODALITIES)), np.float32))

    def _masked_regions(self, example: EncodedEvent, chosen: Sequence[_Target]) -> ContextTokens:
        """Gives the chosen regions the mean feature, which the model sees as zero."""
        regions = example.context.regions.astype(np.float32)
        regions[[place for (place,), _ in chosen], :-BOX_WIDTH] = self._centre
        return ContextTokens(example.context.tokens, regions)

    def _classifying(self, task: str, states: Tensor, targets: Sequence[list[_Target]]) -> Tensor:
        classes = self._classes[task]
        known = [[target for target in own if target[1] in classes] for own in targets]
        found = [(row, *target, 1 / len(own)) for row, own in enumerate(known) for target in own]
        if not found:
            return states.new_zeros(())
        rows, places, names, shares = zip(*found, strict=True)
        device = states.device
        read = states[to_device(rows, device)[:, None], to_device(places, device)].flatten(1)
        labels = to_device([classes[name] for name in names], device)
        losses = nn.functional.cross_entropy(self._heads[task](read), labels, reduction="none")
        return (losses * to_device(np.float32(shares), device)).sum()


def _captions(
    generator: Generator,
    events: Sequence[Event],
    regions: RegionStore | None,
    labels: Mapping[int, BoxLabels],
    lengths: LengthSettings,
) -> _Captions:
    encoded = EncodedEvents(
        events,
        generator.vocabulary,
        lengths,
        regions,
        ("image", "event"),
        generator.feature_width,
        every_box=True,
    )
    targets = []
    for index, event in enumerate(events):
        places = {tag: place for place, tag in enumerate(encoded.tags(index)) if tag}
        names = regions.images[event.image].names if regions and event.image else []
        own = labels.get(event.index, BoxLabels())
        given: dict[str, Sequence[tuple[Any, ...]]] = {
            "mrm": [(tag, names[tag - 1]) for tag in places],
            "ap": own.attributes,
            "rp": own.relations,
        }
        targets.append(
            {
                task: [
                    (tuple(places[tag] for tag in tags), name)
                    for *tags, name in found
                    if places.keys() >= set(tags)
                ]
                for task, found in given.items()
            }
        )
    return _Captions(encoded, targets)
