"""A DCVC job, and its plan: the scoring's, with the text encoders pinned."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import Field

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
from deconfound.runtime.model_checks import checked
from deconfound.runtime.workspace import Workspace

type _Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class DcvcJob(ChoiceJob):
    """A job file with `method: dcvc`."""

    method: Literal["dcvc"]
    evaluate: EvaluateSettings = EvaluateSettings()
    calibrator: CalibratorSettings = CalibratorSettings()
    vcda: VcdaSettings = VcdaSettings()
    transfer: dict[_Name, Annotated[QuestionData, NAMES_FILES]] = Field(default_factory=dict)
    """Other data sets to report on, each under a name of yours, with the keys of `data`."""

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
        tunes_more = self.evaluate.reader or (self.scorer and self.scorer.lora)
        return 0.25 if self.calibrator.freeze_encoder and not tunes_more else 1.0


@dataclass(frozen=True)
class DcvcPlan:
    """A DCVC job with its data read. The encoders are None where it only extracts."""

    job: DcvcJob
    scoring: ScoringPlan
    provenance: dict[str, str]
    encoder: hub.Pinned | None = None
    reader: hub.Pinned | None = None
    transfers: dict[str, ScoringPlan] = field(default_factory=dict)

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
    job = job.model_copy(update={"train": train})
    return replace(plan, job=job, provenance=provenance, encoder=encoder, reader=reader)


def _pin_encoder(
    name: str, setting: str, workspace: Workspace, revision: str | None = None
) -> hub.Pinned:
    pinned = hub.pin(name, setting, revision)

    def examine() -> object:
        from deconfound.dcvc.encoder import TextEncoder

        return TextEncoder(pinned.name, 1, setting, "meta")

    if pinned.is_folder:  # one on the Hub is checked as it loads
        checked(workspace, pinned, "encoder", examine)
    return pinned
