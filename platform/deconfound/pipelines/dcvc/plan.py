"""A DCVC job, and its plan: the scoring's, with the text encoders pinned."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self, override

from pydantic import Field, model_validator

from deconfound import hub
from deconfound.data.question_settings import QuestionData
from deconfound.data.questions import Question
from deconfound.dcvc.settings import (
    CalibratorSettings,
    EvaluateSettings,
    VcdaSettings,
    training_defaults,
)
from deconfound.errors import InputError
from deconfound.pipelines.choices.plan import NAMES_FILES, ChoiceJob, ScoringPlan, prepare_scoring
from deconfound.pipelines.dcvc.transfer import plan_transfer
from deconfound.pipelines.job import changed
from deconfound.runtime.model_checks import checked
from deconfound.runtime.workspace import Workspace
from deconfound.scoring.clip_features import FeatureKind
from deconfound.systems.settings import MmtcSettings, SystemSettings

type _Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_SYSTEMS = ("t5_multimodal", "mmtc")


class DcvcJob(ChoiceJob):
    """A job file with `method: dcvc`."""

    method: Literal["dcvc"]
    evaluate: EvaluateSettings = EvaluateSettings()
    calibrator: CalibratorSettings = CalibratorSettings()
    vcda: VcdaSettings = VcdaSettings()
    transfer: dict[_Name, Annotated[QuestionData, NAMES_FILES]] = Field(default_factory=dict)
    """Other data sets to report on, each under a name of yours, with the keys of `data`."""

    t5_multimodal: SystemSettings | None = None
    """Add the row of [DeSIQ's T5 with video and sound](systems.md). `{}` takes the defaults."""
    mmtc: MmtcSettings | None = None
    """Add the row of [MMTC-ESC](systems.md). `{}` takes the defaults."""
    swept: Literal["calibrator", "t5_multimodal", "mmtc"] = "calibrator"
    """Whose holdout loss a sweep minimises. A sweep of one system's keys sets it."""

    @model_validator(mode="after")
    def _systems_can_train(self) -> Self:
        if self.systems and self.data.folds:
            raise ValueError(f"data.folds does not go with {min(self.systems)}; remove one")
        if self.swept not in ("calibrator", *self.systems):
            raise ValueError(f"swept is {self.swept}, so add that section")
        return self

    @property
    def systems(self) -> dict[str, SystemSettings]:
        """Returns the settings of the other systems that the job trains, by row."""
        return {row: own for row in _SYSTEMS if (own := getattr(self, row))}

    @override
    def ignores(self, key: str) -> bool:
        if key == "calibrator.temperature":
            return not self.calibrator.reads_probabilities
        is_off = not (self.vcda.rounds and self.vcda.count)
        return is_off and key.startswith("vcda.") and key not in ("vcda.rounds", "vcda.count")

    @override
    def for_sweep(self, keys: Collection[str]) -> Self:
        sections = {key.partition(".")[0] for key in keys} - {"seed"}
        if not sections & set(_SYSTEMS):
            return self
        if len(sections) > 1:
            raise InputError(
                f"The search space has keys of {' and '.join(sorted(sections))}, but a sweep has "
                "one objective. Search a system's keys by themselves."
            )
        (row,) = sections
        return changed(self, {"swept": row} | ({} if row in self.systems else {row: {}}))

    @property
    def sweep_stop(self) -> str | None:
        """Refuses folds, which would answer the questions that chose the settings."""
        if not self.data.folds:
            return None
        return (
            "data.folds answers every question, so none is left to choose settings on. Sweep with "
            "data.val_fraction in its place."
        )

    @property
    def gpu_share(self) -> float:
        """Returns a quarter for a trial that trains only the head."""
        tunes_more = self.evaluate.reader or self.systems or (self.scorer and self.scorer.tuning)
        return 0.25 if self.calibrator.freeze_encoder and not tunes_more else 1.0


@dataclass(frozen=True)
class PinnedSystem:
    """One of the other systems, with its models at one revision."""

    settings: SystemSettings
    text: hub.Pinned
    kinds: list[FeatureKind]
    emotions: hub.Pinned | None

    @property
    def models(self) -> list[hub.Pinned]:
        """Returns every model that it loads."""
        return list(
            filter(None, [self.text, self.emotions, *(kind.encoder for kind in self.kinds)])
        )

    @property
    def identity(self) -> list[Any]:
        """Returns what a stored key should hold, besides the training's budget."""
        sizes = self.settings.model_dump(include={"spans", "max_tokens", "contrastive_weight"})
        return [sizes, *(model.identity for model in self.models)]


@dataclass(frozen=True)
class DcvcPlan:
    """A DCVC job with its data read. The encoders are None where it only extracts."""

    job: DcvcJob
    scoring: ScoringPlan
    provenance: dict[str, str]
    encoder: hub.Pinned | None = None
    reader: hub.Pinned | None = None
    transfers: dict[str, ScoringPlan] = field(default_factory=dict)
    systems: dict[str, PinnedSystem] = field(default_factory=dict)

    @property
    def trained_on(self) -> list[Question]:
        """Returns the questions that the saved model learns from, the scorer's tuning included."""
        splits = (self.job.data.training_split, "lora")
        return [question for question in self.scoring.questions if question.split in splits]


def prepare(job: DcvcJob, workspace: Workspace, training: bool) -> DcvcPlan:
    """Does all that `run`, or without `training` `extract`, does before any work."""
    scoring = prepare_scoring(job, workspace, training)
    plan = DcvcPlan(job.model_copy(update={"scorer": scoring.job.scorer}), scoring, {})
    transfers = {
        name: plan_transfer(name, data, job, plan.trained_on, workspace)
        for name, data in job.transfer.items()
    }
    provenance = scoring.provenance | {
        f"fingerprint.{name}": own.provenance["fingerprint"] for name, own in transfers.items()
    }
    plan, job = replace(plan, provenance=provenance, transfers=transfers), plan.job
    if not training:
        return plan
    settings, name = job.calibrator, job.evaluate.reader
    encoder = _pin_encoder(settings.encoder, "calibrator.encoder", workspace, settings.revision)
    reader = _pin_encoder(name, "evaluate.reader", workspace) if name else None
    contexts = (question.context for question in scoring.questions)
    if reader and not (scoring.sounds or any(c.subtitles or c.text for c in contexts)):
        raise InputError("evaluate.reader needs subtitles or context in scorer.inputs. Add them.")
    count = sum(question.split == job.data.training_split for question in scoring.questions)
    train = job.train.with_defaults(**training_defaults(settings, encoder.config, count))
    provenance = provenance | {"revision.encoder": encoder.revision}
    provenance |= {"revision.reader": reader.revision} if reader else {}
    systems = {row: _pin_system(row, own, workspace) for row, own in job.systems.items()}
    if systems and not any(question.context.video for question in scoring.given):
        raise InputError(f"{min(systems)} needs videos, and no question has one. Remove it.")
    provenance |= {
        f"revision.{r}": " ".join(m.revision for m in s.models) for r, s in systems.items()
    }
    job = job.model_copy(update={"train": train})
    return replace(
        plan, job=job, provenance=provenance, encoder=encoder, reader=reader, systems=systems
    )


def _pin_system(row: str, settings: SystemSettings, workspace: Workspace) -> PinnedSystem:
    def features(medium: Literal["video", "audio"], name: str) -> FeatureKind:
        key = f"{row}.{medium}_encoder"
        return FeatureKind(hub.pin(name, key), key, medium, settings.spans, tokens=1)

    kinds = [features("video", settings.video_encoder)]
    kinds += [features("audio", settings.audio_encoder)] if settings.audio_encoder else []
    emotions = None
    if isinstance(settings, MmtcSettings) and settings.contrastive_weight:
        emotions = _pin_encoder(settings.emotion_model, "mmtc.emotion_model", workspace)
    text = _pin_encoder(settings.model, f"{row}.model", workspace)
    return PinnedSystem(settings, text, kinds, emotions)


def _pin_encoder(
    name: str, setting: str, workspace: Workspace, revision: str | None = None
) -> hub.Pinned:
    pinned = hub.pin(name, setting, revision)

    def examine() -> object:
        from deconfound.text_encoder import TextEncoder

        return TextEncoder(pinned.name, 1, setting, "meta")

    if pinned.is_folder:  # one on the Hub is checked as it loads
        checked(workspace, pinned, "encoder", examine)
    return pinned
