"""The sections of a job that add DeSIQ's multimodal T5 and MMTC-ESC as rows."""

from pydantic import Field

from deconfound.settings import ModelName, Settings


class SystemSettings(Settings):
    """What both systems have. The defaults are those of DeSIQ's T5-small."""

    model: ModelName = "google-t5/t5-small"
    """The text encoder, which is fine-tuned."""
    video_encoder: ModelName = "google/vit-base-patch16-224"
    """A frozen transformers image or video encoder."""
    audio_encoder: ModelName | None = "facebook/wav2vec2-base-960h"
    """A frozen transformers audio encoder; `null` leaves the sound out."""
    spans: int = Field(20, ge=1, le=256)
    """Equal parts of a clip, each of which gives one vector of video and one of sound."""
    max_tokens: int = Field(512, ge=8)
    """It reads this much of a question, its subtitles and one option."""
    epochs: int = Field(10, ge=1)
    """The one with the lowest holdout loss is kept."""
    batch_size: int = Field(8, ge=1)
    """Questions in a step."""
    learning_rate: float = Field(1e-4, gt=0)
    """AdamW's peak rate."""


class MmtcSettings(SystemSettings):
    """The `mmtc` section of a job."""

    model: ModelName = "FacebookAI/roberta-large"
    video_encoder: ModelName = "MCG-NJU/videomae-base-finetuned-kinetics"
    batch_size: int = Field(16, ge=1)
    learning_rate: float = Field(5e-6, gt=0)
    emotion_model: ModelName = "j-hartmann/emotion-english-distilroberta-base"
    """A text encoder by which the two options least like the right one are the negatives."""
    contrastive_weight: float = Field(0.1, ge=0)
    """Of the mean of the two InfoNCE terms."""
