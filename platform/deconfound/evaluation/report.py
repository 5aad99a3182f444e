"""One self-contained page, with one structure for audits, runs, sweeps and comparisons."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape
from PIL import Image

from deconfound.evaluation.table import Cells

_THUMBNAIL = (320, 240)
_CODE = re.compile(r"`([^`\n]+)`")
_FOLDERS = re.compile(r"(?<![\w:/.…])/(?:[^\s/]+/)+(?=[^\s/])")


@dataclass(frozen=True)
class Figure:
    """A plot that is narrow enough for a phone, with its caption."""

    caption: str
    png: bytes
    alt: str
    """What it shows, for a reader who cannot see it."""


@dataclass(frozen=True)
class Bar:
    """One figure of a chart, with its 95% interval if it has one."""

    label: str
    value: float
    low: float | None = None
    high: float | None = None
    is_muted: bool = False
    """For what is shown only to compare with."""

    @classmethod
    def of(
        cls, label: str, row: Mapping[str, float | None], metric: str, is_muted: bool = False
    ) -> Bar:
        """Takes a row's metric and its interval, times 100."""
        value, low, high = (row.get(metric + part) for part in ("", "/low", "/high"))
        return cls(label, 100 * (value or 0), low and 100 * low, high and 100 * high, is_muted)


@dataclass(frozen=True)
class Chart:
    """The page's one picture. It is made of text and boxes, so it fits any width."""

    title: str
    bars: Sequence[Bar]
    reference: Bar | None = None
    """A line across the bars, such as chance."""
    digits: int = 1

    @property
    def end(self) -> float:
        """Returns the value at the right end of the axis, which begins at 0."""
        marks = [*self.bars, *filter(None, [self.reference])]
        return 1.05 * max(max(bar.value, bar.high or 0) for bar in marks) or 1.0


@dataclass(frozen=True)
class Example:
    """One event, with a picture and a table of what was written for it."""

    title: str
    table: Cells
    image: Image.Image | None = None
    text: str = ""


@dataclass(frozen=True)
class Section:
    """One titled part of the page."""

    title: str
    text: Sequence[str] = ()
    """Paragraphs. Backticks mark code."""
    table: Cells | None = None
    """A second line in a cell of its header or its first column is a hint, shown small."""
    figures: Sequence[Figure] = ()
    examples: Sequence[Example] = ()
    stressed: str | None = None
    """The first cell of the table's line that is the result."""
    explorer: Mapping[str, Any] | None = None
    """The questions for explorer.js."""
    is_folded: bool = False
    """Few readers want it, so it opens on a click."""


@dataclass(frozen=True, kw_only=True)
class Page:
    """All that a page says, in the order that a reader asks for it."""

    kind: str
    title: str
    facts: Mapping[str, str]
    """The model, the data, the date and the run."""
    description: str | None = None
    verdict: str
    finding: Sequence[str]
    chart: Chart | None
    gaps: Sequence[str] = ()
    """What could not be measured, each with how to measure it."""
    sections: Sequence[Section]
    job: str = ""
    paths: Sequence[str] = ()
    """The author's files. The page shows their names without the folders above them."""


def render(page: Page) -> str:
    """Returns the page's HTML. All text is escaped, so a user's stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda name: files("deconfound.evaluation").joinpath(name).read_text("utf-8")
        ),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    private = partial(without_folders, paths=page.paths)
    environment.filters |= {
        "png": partial(data_address, "png"),
        "thumbnail": _thumbnail,
        "private": private,
        "prose": lambda text: Markup(_CODE.sub(r"<code>\1</code>", escape(private(text)))),
    }
    return environment.get_template("report.html.j2").render(page=page)


def without_folders(text: str, paths: Iterable[str] = ()) -> str:
    """Shortens each absolute path to its last part. Those in `paths` may have spaces."""
    folders = {path.rpartition("/")[0] for path in paths if path.startswith("/")}
    for folder in sorted(filter(None, folders), key=len, reverse=True):
        text = text.replace(f"{folder}/", "…/")
    return _FOLDERS.sub("…/", text)


def data_address(kind: str, data: bytes) -> str:
    """Returns an image as an address that holds it."""
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _thumbnail(image: Image.Image) -> str:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail(_THUMBNAIL)
    small.save(buffer, "jpeg", quality=85)
    return data_address("jpeg", buffer.getvalue())
