"""DDNet's sections of a job file. Nothing here imports torch, so a job validates quickly."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from deconfound.settings import Location, ModelName, Settings

type Modality = Literal["image", "event", "place"]
MODALITIES: tuple[Modality, ...] = ("image", "event", "place")

type Routing = Literal[
    "learned", "reference", "weighted", "image", "event", "place", "random", "none"
]

DESCRIPTION = "ddnet.json"
"""The file in a saved model's folder that holds its settings."""
FASTER_RCNN = "torchvision/fasterrcnn_resnet50_fpn"


class LengthSettings(Settings):
    """How much of an event a model reads. Longer text is cut, named and counted."""

    people: int = Field(15, ge=0)
    """Regions beside the whole image. Those that the event names are kept first."""
    event: int = Field(64, ge=1)
    """Tokens of the event."""
    place: int = Field(24, ge=0)
    """Tokens of the place. With 0 it is not read, as in KM-BART."""
    sentence: int = Field(32, ge=1)
    """Tokens of a before, intent or after sentence."""

    @property
    def longest_context(self) -> int:
        """Returns the most tokens that a context can have, with one marker for each modality."""
        return self.people + self.event + self.place + len(MODALITIES)


class DDNetSettings(Settings):
    """The generator and its intervention."""

    backbone: ModelName = "openai-community/gpt2"
    """Any causal or encoder-decoder language model in transformers."""
    confounders: int = Field(100, ge=1)
    """N, the entries of each dictionary. A modality with fewer distinct entries uses them all."""
    routing: Routing = "learned"
    """How a sentence's dictionary is chosen. `none` is the VisualCOMET baseline."""
    text_encoder: ModelName = "google-bert/bert-base-uncased"
    """Embeds the words of the event and place dictionaries."""
    lengths: LengthSettings = LengthSettings()
    """Limits on regions and tokens."""
    tags: bool | None = None
    """Read a number that stands alone as a person's tag. By default, if a training image has a
    person's box. Turn it off for captions such as "2 dogs"."""


class RegionSettings(Settings):
    """How an image becomes one feature for the whole and one for each box."""

    model: ModelName = "microsoft/resnet-50"
    """A ResNet in transformers, or `torchvision/fasterrcnn_resnet50_fpn` as in the paper."""
    weights: Location | None = None
    """A state dict for Faster R-CNN, where torchvision cannot download its COCO weights."""
    size: int = Field(600, ge=32)
    """Pixels of an image's shorter side. The longer side is held to 5/3 of this."""
    detector: ModelName | None = None
    """Finds the boxes in place of VCR's metadata, for example `facebook/detr-resnet-50`."""
    threshold: float = Field(0.7, gt=0, lt=1)
    """The least confidence of a detected box."""

    @model_validator(mode="after")
    def _weights_need_faster_rcnn(self) -> Self:
        if self.weights and self.model != FASTER_RCNN:
            raise ValueError(f"`weights` is for model {FASTER_RCNN}; give a ResNet as `model`")
        return self


class BiasSettings(Settings):
    """The three one-modality Transformers, which are trained from scratch and then frozen."""

    layers: int = Field(4, ge=1)
    """Transformer blocks."""
    width: int = Field(256, ge=32, multiple_of=32)
    """Hidden size, with an attention head for every 32."""
    words: int = Field(20_000, ge=1)
    """Size of their vocabulary: the most frequent words of the training split."""
    epochs: int = Field(10, ge=1)
    """As in the paper. Each model keeps its best epoch on the holdout."""
    learning_rate: float = Field(1e-3, gt=0)
    """Peak rate of AdamW."""
    batch_size: int = Field(32, ge=1)
    """Events in a step."""
    unseen: float = Field(0.2, gt=0, lt=1)
    """Share of the training images kept from these models, to give the router honest labels."""


type PretrainingTask = Literal["kcg", "mlm", "mrm", "ap", "rp"]


class KmbartSettings(Settings):
    """KM-BART's pretraining, which comes before the fine-tuning of an encoder-decoder backbone."""

    captions: Location | None = None
    """Captioned pictures as an annotation file, with any commonsense sentences, `attributes` and
    `relations`. By default the training events."""
    generator: ModelName | None = None
    """An encoder-decoder model, such as COMET's, that writes each caption's commonsense sentences
    in the place of the file's."""
    prompt: str = Field("{caption} {relation} [GEN]", pattern=r"\{caption\}")
    """What that model is given, once for each of xNeed, xIntent, xWant, xReact and xEffect."""
    threshold: float | None = Field(3.5, gt=0)
    """The filter keeps a sentence whose mean token loss, under the baseline trained on the job's
    data, is below this. `null` keeps all."""
    tasks: list[PretrainingTask] = Field(["kcg", "mlm", "mrm", "ap", "rp"], min_length=1)
    """Commonsense generation, masked words, masked regions, attributes and relations. One that the
    data has no labels for is left out."""
    epochs: int = Field(20, ge=1)
    """Passes over the captions."""
    batch_size: int = Field(64, ge=1)
    """Captions in a step."""
    learning_rate: float = Field(1e-5, gt=0)
    """Peak rate of AdamW."""


class EvaluateSettings(Settings):
    """What is measured on the validation split beside the generations' metrics."""

    baseline: bool = False
    """Also train with routing `none`, and show it as the row `baseline` and in the audit."""
    ranked_events: int | None = Field(None, ge=0)
    """Acc@50 uses a seeded sample of this many events: all by default, and none at 0."""
    context_gain: bool = False
    """Also generate with another event's image, text and place, as `deconfound audit RUN` does."""


class DecodingSettings(Settings):
    """How sentences are generated."""

    strategy: Literal["beam", "greedy", "nucleus"] = "beam"
    """DDNet's paper uses beam search, and VisualCOMET's uses nucleus sampling."""
    beams: int = Field(5, ge=2)
    """Width of the beam."""
    length_penalty: float = 1.0
    """A finished beam's log-probability is divided by its length to this power."""
    top_p: float = Field(0.9, gt=0, le=1)
    """Probability mass of the nucleus."""
    count: int | None = Field(None, ge=1)
    """Sentences for each event and relation. By default 5 for nucleus, and otherwise 1."""
    max_tokens: int = Field(24, ge=1)
    """Tokens of a generated sentence."""
    batch_size: int = Field(32, ge=1)
    """Events decoded together."""

    @property
    def sentences(self) -> int:
        """Returns how many sentences to write for each relation."""
        return self.count or (5 if self.strategy == "nucleus" else 1)

    @property
    def identity(self) -> dict[str, Any]:
        """Returns what stored generations depend on."""
        own = {"beam": {"beams", "length_penalty"}, "greedy": set(), "nucleus": {"top_p"}}
        fields = {"strategy", "max_tokens", *own[self.strategy]}
        return self.model_dump(include=fields) | {"count": self.sentences}

    @model_validator(mode="after")
    def _count_is_possible(self) -> Self:
        most = {"greedy": 1, "beam": self.beams}.get(self.strategy, self.sentences)
        if self.sentences > most:
            raise ValueError(f"{self.strategy} decoding gives at most {most}; lower `count`")
        return self
