"""The `data` section of a multiple-choice job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from deconfound.data.faults import DEFAULT_LIMIT
from deconfound.data.tables.answers import Notation
from deconfound.data.tables.logits import Scale
from deconfound.settings import Location, Settings

type Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class QuestionData(Settings):
    """The `data` section of a job on multiple-choice questions."""

    format: str = "table"
    """The files' layout: `table`, or a benchmark's name, such as `videomme` or `nextqa`."""
    root: Location | None = None
    """The data set's folder, or `hf://datasets/OWNER/NAME`. For a table, where its media paths
    start: by default beside it."""
    train: Location | list[Location] | None = None
    """Training questions: a file, or a list, glob or folder of shards. For the official layouts,
    it replaces the file in `root`."""
    val: Location | list[Location] | None = None
    """The same for validation."""
    test: Location | list[Location] | None = None
    """Questions to answer but not to score. An official test split is read only if named here."""
    blind: Location | list[Location] | None = None
    """Where the splits are result files, the same model's results without its context."""
    videos: Location | None = None
    """The folder of videos, if it is not the layout's own."""
    subtitles: Location | None = None
    """The folder of .vtt, .srt or .ass files, named as the videos are."""
    columns: dict[str, str | None] = Field(default_factory=dict)
    """A table's own names for our columns, as in `{question: prompt}`. `null` leaves one out."""
    answers: Notation = "auto"
    """How a table writes its answers. `auto` stops if they can be read in two ways."""
    scores: Scale = "auto"
    """What a table's `logits_full` and `logits_blind` hold. `auto` stops if it cannot tell."""
    frame_rate: float | None = Field(None, gt=0)
    """Pictures a second in a table's folders of frames. `start` and `end` need it."""
    limit: int | None = Field(None, ge=1)
    """Use only the first so many questions of each file."""
    val_fraction: float | None = Field(None, gt=0, lt=1)
    """With one labelled split, the share set aside by group for validation. A table's is 0.3."""
    folds: int | None = Field(None, ge=2, le=100)
    """With one labelled split, answer all of it: each of so many folds, cut by group, by
    calibrators that were trained on the others."""
    train_fraction: float = Field(1.0, gt=0, le=1)
    """The share of the training split to use, by group. Smaller shares lie within larger ones."""
    split_seed: int = Field(0, ge=0)
    """Seeds those shares, the folds, the holdout and `perturb`, which `seed` does not change."""
    perturb: Literal["riwa", "riwi", "rawi", "rawa"] | None = None
    """Swap options for those of other videos' questions. `riwa` on Social-IQ 2.0 is DeSIQ-2.0."""
    max_missing: float = Field(DEFAULT_LIMIT, ge=0, le=1)
    """The job stops if more than this share of the questions has missing or unreadable media."""

    @property
    def training_split(self) -> Split:
        """Names the split that calibrators learn from. Under `folds`, it is also answered."""
        return "val" if self.folds else "train"

    @model_validator(mode="after")
    def _folds_stand_alone(self) -> Self:
        # Perturbed options are other questions' answers, so they would carry labels across folds.
        for key in ("val_fraction", "train_fraction", "perturb") if self.folds else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`folds` does not go with `{key}`; remove one")
        return self
