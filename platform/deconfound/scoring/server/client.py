"""Asks a server the questions of many contexts at once, and reads each reply."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

from deconfound.data.formats.results.free_text import read_choice
from deconfound.errors import DeconfoundError, InputError, TransientError
from deconfound.scoring.letters import letter_of, read_letters
from deconfound.scoring.prompt import Ask, Material, cut_at, cut_points, passage, wording
from deconfound.scoring.scorer import (
    Answer,
    Failure,
    Placed,
    Score,
    StreamingScorer,
    Written,
    too_long,
)
from deconfound.scoring.server.connection import Completion, Connection, Refused
from deconfound.scoring.server.media import media_parts
from deconfound.scoring.server.served import Served
from deconfound.scoring.settings import ScorerSettings

_KEPT_AT_EACH_CUT = 0.8
_MOST_FAILURES_IN_A_ROW = 16
_CONTROL_TOKEN = re.compile(r"<(?=\|[^\s<>]+\|>|(?:image|video|audio|/?s)>)")


@dataclass(frozen=True)
class Requests:
    """A context's questions, with its media ready to send."""

    asks: Sequence[Ask]
    passage: str
    parts: list[dict[str, Any]]
    fields: dict[str, Any]


class ServerClient(StreamingScorer[Requests]):
    """Has several contexts under way, each in a lane that asks its questions one after another.

    So each question after the first finds its context in the server's prefix cache.
    """

    def __init__(self, settings: ScorerSettings, served: Served) -> None:
        self._settings, self._served, self._connection = settings, served, Connection(settings)
        self._lanes = settings.concurrency or served.concurrency
        self._replies_as = served.replies_as
        self._failures_in_a_row = 0

    @property
    def precision(self) -> str:
        """Returns "", since a server does not say."""
        return ""

    def encode(self, material: Material, asks: Sequence[Ask]) -> Requests:
        """Encodes the media once, for all of the questions."""
        media = media_parts(material, as_video=self._settings.frames_as == "video")
        return Requests(asks, passage(material), *media)

    def stream(self, contexts: Iterable[Requests]) -> Iterator[Placed]:
        """Yields answers as they come. If it is stopped, it first yields all that have come."""
        news = SimpleQueue[Placed | int]()
        """Answers, and the numbers of lanes that are free again."""
        free, stopping = list(range(self._lanes)), threading.Event()

        def ask_all(lane: int, number: int, context: Requests) -> None:
            try:
                for position, ask in enumerate(context.asks):
                    if not stopping.is_set():
                        news.put((number, position, self._answer(context, ask, lane)))
            except Exception as error:
                stopping.set()
                faults.append(error)
            news.put(lane)

        def until_free(lanes: int) -> Iterator[Placed]:
            while len(free) < lanes or not news.empty():
                if isinstance(item := news.get(), int):
                    free.append(item)
                else:
                    yield item

        faults: list[Exception] = []
        try:
            for number, context in enumerate(contexts):
                yield from until_free(1)
                if faults:
                    break
                # Daemons, since Ctrl-C should not wait for a server that has stalled.
                arguments = free.pop(), number, context
                threading.Thread(target=ask_all, args=arguments, daemon=True).start()
            yield from until_free(self._lanes)
        except KeyboardInterrupt:
            stopping.set()
            yield from until_free(0)
            raise
        finally:
            stopping.set()
        if faults:
            raise faults[0]

    def _answer(self, context: Requests, ask: Ask, lane: int) -> Answer:
        """Asks one question, with less and less of the passage while the prompt is too long."""
        shared = context.passage
        while True:
            try:
                reply = self._connection.complete(self._request(context, shared, ask, lane))
            except Refused as error:
                if not error.is_too_long:
                    return self._failed(error)
                if not shared or not ((shared := _shorter(shared)) or context.parts):
                    return too_long(ask, "lower scorer.frames or raise the server's context")
            except TransientError as error:
                return self._failed(error)
            else:
                self._failures_in_a_row = 0
                self._check_model(reply)
                shown = len(shared) / len(context.passage) if context.passage else 1.0
                return replace(self._read(reply, ask), shown=shown)

    def _request(self, context: Requests, shared: str, ask: Ask, lane: int) -> dict[str, Any]:
        served, settings = self._served, self._settings
        text = _CONTROL_TOKEN.sub("< ", wording(shared, ask, settings.instruction))
        content = [*context.parts, {"type": "text", "text": text}] if context.parts else text
        messages = [{"role": "user", "content": content}]
        messages += [{"role": "assistant", "content": served.begun}] if served.begun else []
        slot = {"id_slot": lane} if served.has_slots and self._lanes <= served.concurrency else {}
        asked = {"model": settings.model, "messages": messages}
        return asked | served.fields | context.fields | slot | settings.options

    def _read(self, reply: Completion, ask: Ask) -> Score | Written:
        """Reads the probabilities at the next token, or in a whole reply where its letter is."""
        tokens, choice = reply.tokens, None
        if self._served.fields.get("max_tokens") != 1:
            choice = read_choice(reply.text, ask.options)
            tokens = [t for t in tokens if choice is not None and letter_of(t.token) == choice]
        # Of two such tokens, one may be the article "A".
        if len(tokens) == 1:
            listed = tokens[0].top_logprobs or tokens
            pairs = [(own.token, own.logprob) for own in listed if own.logprob is not None]
            if score := read_letters(pairs, len(ask.options)):
                return score
        return Written(reply.text, choice)

    def _check_model(self, reply: Completion) -> None:
        self._replies_as = self._replies_as or reply.model
        if reply.model and reply.model != self._replies_as:
            raise InputError(
                f"scorer.server: {self._connection.address} changed from {self._replies_as} to "
                f"{reply.model} during the job. Name one version as scorer.model."
            )

    def _failed(self, error: Exception) -> Failure:
        """Counts a failure, which the next run tries again: the server's settings may change."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise DeconfoundError(
                f"scorer.server: {self._failures_in_a_row} requests in a row failed. {error}. The "
                "answers so far are stored: mend that, and run the same command again."
            )
        return Failure(str(error), is_final=False)


def _shorter(text: str) -> str:
    ends = [0, *cut_points(text)]
    return cut_at(text, ends[bisect_right(ends, _KEPT_AT_EACH_CUT * len(text)) - 1])
