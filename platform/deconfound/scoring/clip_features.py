"""Says which features a clip gets and where they are kept. `clip_encoder` computes them."""

from dataclasses import dataclass
from typing import Any, Literal

from deconfound.data.questions import Context
from deconfound.hub import Pinned


@dataclass(frozen=True)
class FeatureKind:
    """How a clip becomes an array [spans, tokens, width]."""

    encoder: Pinned
    setting: str
    """The job key that names the encoder, for errors."""
    medium: Literal["video", "audio"]
    spans: int
    """Equal parts of the clip. An image encoder sees one frame of each."""
    tokens: int | None
    """How many means each span's tokens are reduced to. None keeps a picture's all."""

    @property
    def identity(self) -> dict[str, Any]:
        """Returns what a stored key should hold."""
        sizes = {"medium": self.medium, "spans": self.spans, "tokens": self.tokens}
        return {"encoder": self.encoder.identity} | sizes

    @property
    def frames_a_span(self) -> int:
        """Returns how many frames the encoder reads together."""
        config = self.encoder.config
        return config.get("num_frames") or config.get("frames_per_clip") or 1


@dataclass(frozen=True)
class ClipUnit:
    """One clip's picture or sound, with the key of its stored row."""

    context: Context
    keys: list[str]

    @property
    def source(self) -> str:
        """Names its file, for an error."""
        return self.context.files[0]


def array_file(key: str) -> str:
    """Returns the file of a row's features, within the stage's folder."""
    return f"arrays/{key}.npy"
