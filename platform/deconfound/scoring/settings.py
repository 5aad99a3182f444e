"""The `scorer` section of a job, and the keys that ask for more passes."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from deconfound.errors import InputError
from deconfound.settings import Location, ModelName, Settings

type Input = Literal["video", "image", "audio", "subtitles", "context"]


class LoraSettings(Settings):
    """The `scorer.lora` section of a job."""

    fraction: float = Field(0.5, gt=0, lt=1)
    """The share of the training split, by group, that tunes the model. The rest calibrates it."""
    rank: int = Field(16, ge=1)
    """Of the update to each linear layer of the language model."""
    epochs: int = Field(2, ge=1)
    """Passes over that share."""
    batch_size: int = Field(4, ge=1)
    """Videos or other contexts in one step, each with all of its questions."""
    learning_rate: float = Field(1e-4, gt=0)
    """AdamW's peak rate."""

    @property
    def alpha(self) -> int:
        """Returns PEFT's `lora_alpha`, which scales the update by itself over the rank."""
        return 2 * self.rank


class CremaSettings(Settings):
    """The `scorer.crema` section of a job."""

    pictures: dict[Annotated[str, Field(pattern=r"^[a-z]\w*$")], Location] = Field(
        default_factory=dict
    )
    """Further picture-like modalities, such as `{depth: FOLDER}`. In that folder, each video has a
    folder of frames under its file's name without the suffix."""
    audio_encoder: ModelName = "facebook/wav2vec2-base-960h"
    """Stands in for the paper's BEATs, if `scorer.inputs` has audio."""
    fraction: float = Field(0.5, gt=0, lt=1)
    """The share of the training split, by group, that trains CREMA. The rest calibrates it."""
    rank: int = Field(64, ge=1)
    """Of each modality's LoRA on the Q-Former's self-attention."""
    epochs: int = Field(10, ge=1)
    """Passes over that share."""
    batch_size: int = Field(16, ge=1)
    """Questions in a batch, on which each modality takes one step."""
    learning_rate: float = Field(5e-5, gt=0)
    """AdamW's peak rate."""


class ScorerSettings(Settings):
    """The `scorer` section of a job."""

    model: ModelName
    """A transformers model on the Hub or in a folder, its name on `server`, or your own scorer as
    `module:Class`."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. By default the newest. For a `server` that is down, the
    `revision.scorer` of the run whose stored scores to use."""
    engine: Literal["transformers", "vllm"] = "transformers"
    """What runs the model in the workers. [vLLM](servers.md#vllm-in-the-workers) is an extra."""
    server: str | None = None
    """The address of an [OpenAI-compatible server](servers.md) that runs the model instead."""
    concurrency: int | None = Field(None, ge=1, le=1000)
    """Requests that the server has at once. By default llama.cpp's slots, 64 for vLLM and SGLang,
    and otherwise 8."""
    timeout: float = Field(300.0, gt=0)
    """Seconds to wait for the server's reply before asking again."""
    retries: int = Field(6, ge=0)
    """Further tries of a request after 429, 5xx or a timeout."""
    options: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request to the server, or more arguments for vLLM's `LLM`."""
    inputs: list[Input] | None = None
    """What the model is shown. By default all that the data has and the model takes, but audio."""
    frames: int = Field(8, ge=1, le=1024)
    """Frames of each video, evenly spaced."""
    frames_as: Literal["video", "images"] | None = None
    """How the frames are shown. By default as a video to a model that takes one, and to a server as
    images."""
    instruction: str = "Answer with the letter."
    """The prompt's last line."""
    answer_prefix: str = "Answer:"
    """The start of the reply, written for a causal model so that the letter comes next."""
    max_tokens: int | None = Field(None, ge=16)
    """The longest prompt; subtitles and context are cut to fit. By default the model's limit."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on CPUs, and bfloat16 on GPUs that have it."""
    processor: dict[str, Any] = Field(default_factory=dict)
    """Arguments for loading the processor, such as `{do_image_splitting: false}`."""
    transcriber: ModelName | None = None
    """A Whisper model that writes subtitles for the clips that have none."""
    lora: LoraSettings | None = None
    """Fine-tune the model with LoRA before it scores. `{}` takes the defaults."""
    crema: CremaSettings | None = None
    """Train [CREMA](systems.md#crema) on BLIP-2 before it scores. `{}` takes the defaults."""
    trust_remote_code: bool = False
    """Let transformers run code from the model's repository."""

    @model_validator(mode="after")
    def _server_is_a_bare_address(self) -> Self:
        """Checked with the whole section, since the error of a single key shows its value."""
        if self.server is not None:
            parts = urlsplit(self.server)
            if "@" in self.server or parts.query:
                raise ValueError(
                    "`server` may hold no password or query; put a key in OPENAI_API_KEY"
                )
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("give `server` as an address such as http://localhost:8000/v1")
        return self

    @property
    def tuning(self) -> LoraSettings | CremaSettings | None:
        """Returns how the model is trained before it scores, if it is."""
        return self.lora or self.crema

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        """Raises InputError if any of these keys is set, since a back end would ignore it."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].get_default(
                call_default_factory=True
            ):
                raise InputError(f"scorer.{key} {reason}. Remove it.")


type Condition = Literal[
    "video",
    "subtitles",
    "other_context",
    "shuffled",
    "reversed",
    "one_frame",
    "black",
    "grey",
    "noise",
]
"""Something to show the model in the place of a question's own context."""
type AuditCondition = Condition | Literal["options_only", "rotations"]
"""An audit can also change what is asked."""


class ConditionSettings(Settings):
    """The keys of `evaluate` that score the validation questions again."""

    pride: bool = False
    """Add the row `pride`, which scores 5% of validation again under every shift of its options."""
    conditions: list[Condition] = Field(default_factory=list)
    """Score validation again under these [conditions](audit.md#conditions)."""
    draws: int | None = Field(None, ge=1, le=100)
    """Other contexts to average for each question. By default enough for 900 prompts, up to 10."""
    seed: int = Field(0, ge=0)
    """Seeds the choice of other contexts and the order of shuffled frames."""


class AuditSettings(Settings):
    """The `audit` section of a job."""

    conditions: list[AuditCondition] | Literal["all"] | None = None
    """What `audit` scores besides the full and blind prompts; `all` is each that applies. By
    default `options_only`, `one_frame` for video, and `evaluate.conditions`."""
