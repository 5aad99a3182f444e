"""`check` for a DDNet job: reads every file that a run would, and loads no model."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deconfound.data import faults
from deconfound.data.events import RELATIONS
from deconfound.data.media.boxes import PERSON, Boxes
from deconfound.ddnet.faults import check_faults, describe_faults, find_faults, long_texts
from deconfound.ddnet.pictures import Picture, read_imported, read_picture
from deconfound.ddnet.report import overlap_notes
from deconfound.errors import MediaError
from deconfound.pipelines.ddnet.plan import (
    DdnetJob,
    DdnetPlan,
    check_split,
    cut_holdout,
    modalities_of,
    prepare,
    reads_tags,
)
from deconfound.pipelines.method import Findings, attempt, prepare_either
from deconfound.runtime.workspace import Workspace


def check(job: DdnetJob, workspace: Workspace) -> Findings:
    """Prepares the job as `run` and `extract` do, and says what a run would leave out or mend."""
    plan, stops = prepare_either(partial(prepare, job, workspace))
    if plan is None:
        return Findings([], stops)
    with ThreadPoolExecutor() as threads:
        read = dict(zip(plan.pictures, threads.map(_read, plan.pictures.values()), strict=True))
    errors = plan.missing | {image: own for image, own in read.items() if isinstance(own, str)}
    for events in plan.splits.values():
        stops["extract"] = stops["extract"] or attempt(partial(check_split, job, events, errors))[1]
    lines: list[str] = []
    _, stop = attempt(lambda: lines.extend(_describe(plan, read, errors)))
    left_out = faults.describe(
        [errors.get(image, "") for image in (*plan.pictures, *plan.missing)], "images"
    )
    return Findings(lines, stops | {"run": stops["run"] or stop}, left_out=left_out)


def _describe(
    plan: DdnetPlan, read: Mapping[str, Boxes | str | None], errors: Mapping[str, str]
) -> Iterator[str]:
    """Returns lines on each split. Raises InputError where a run would stop."""
    from deconfound.ddnet.backbone import load_vocabulary

    job = plan.job
    boxes = {image: own for image, own in read.items() if isinstance(own, Boxes)}
    names = {image: own.names for image, own in boxes.items()}
    box_faults = {image: own.faults for image, own in boxes.items()}
    trained_on = (names.get(event.image, ()) for event in plan.splits["train"])
    has_tags = reads_tags(job, trained_on if names else [[PERSON]])  # a detector may find people
    vocabulary = load_vocabulary(plan.backbone, tagged=plan.source is not None and has_tags)
    for split, everything in plan.splits.items():
        if not everything:
            continue
        check_split(job, everything, errors)
        events = [event for event in everything if event.image not in errors]
        too_long = long_texts(events, vocabulary, job.ddnet.lengths)
        mended = find_faults(events, names, box_faults, too_long, has_tags=has_tags)
        check_faults(mended, len(everything) - len(events), len(everything), job.data.max_missing)
        counts = [f"{sum(len(e.references(r)) for e in events)} {r}" for r in RELATIONS]
        images = len({event.image for event in events if plan.source and event.image})
        yield (f"{split}: {len(events)} events, {images} images; sentences: {', '.join(counts)}")
        if split == "train":
            used, holdout = cut_holdout(job, events)
            yield (
                f"A run trains on {len(used)} events and chooses epochs on {len(holdout)}, with "
                f"the modalities {', '.join(modalities_of(job, used))}."
            )
        yield from faults.describe([errors.get(e.image, "") for e in everything], f"{split} events")
        yield from describe_faults(mended)
    if job.data.images and job.regions.detector:
        yield "Boxes come from the detector, so tags are checked only when the job runs."
    yield from overlap_notes(plan.splits)


def _read(picture: Picture) -> Boxes | str | None:
    """Returns a picture's boxes, or its error, or None if its boxes are yet to be detected."""
    try:
        return read_imported(picture)[0] if picture.features else read_picture(picture)[1]
    except MediaError as error:
        return str(error)
