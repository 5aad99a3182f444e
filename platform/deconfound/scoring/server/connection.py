"""Requests to an OpenAI-compatible server, with each fault sorted by what can be done about it."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from deconfound.errors import InputError, TransientError
from deconfound.scoring.settings import ScorerSettings

KEY = "OPENAI_API_KEY"
_CONNECTING_SECONDS = 10.0
_LONGEST_CAUSE = 300
_OVERFLOW = re.compile(r"context[ _](length|size|window)|model[ _]len|(prompt|input) is too long")


class Unreachable(TransientError):
    """Nothing answers at the server's address."""


class Refused(Exception):
    """The server will not take this request, though it may take others."""

    @property
    def is_too_long(self) -> bool:
        """Says whether the prompt exceeds the model's context."""
        return bool(_OVERFLOW.search(str(self).lower()))


class Absent(InputError):
    """The server has no such path or model."""


class Token(BaseModel):
    """A token's text and log-probability, with the likeliest tokens in its place."""

    token: str
    logprob: float | None = None
    top_logprobs: list[Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Choice(BaseModel):
    message: _Message
    logprobs: _Logprobs | None = None


class Completion(BaseModel):
    """The parts of a chat completion that are read."""

    model: str = ""
    choices: list[_Choice] = Field(min_length=1)

    @property
    def text(self) -> str:
        """Returns what the model wrote."""
        return self.choices[0].message.content or self.choices[0].message.refusal or ""

    @property
    def tokens(self) -> list[Token]:
        """Returns the tokens that it wrote, if the server gave their probabilities."""
        return ((found := self.choices[0].logprobs) and found.content) or []


class Connection:
    """A client that threads can share. It alone holds the key, and takes it out of every error.

    After its retries, a request raises TransientError if the fault may pass, Refused if it lies in
    that request, and InputError if no request can succeed.
    """

    def __init__(self, settings: ScorerSettings) -> None:
        import openai

        address = str(settings.server).rstrip("/").removesuffix("/chat/completions")
        self.address = address if urlsplit(address).path else f"{address}/v1"
        self._root, self._model = self.address.removesuffix("/v1"), settings.model
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY} has a character that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=self.address,
            api_key=self._key or "none",
            max_retries=settings.retries,
            timeout=openai.Timeout(settings.timeout, connect=_CONNECTING_SECONDS),
        )

    def models(self) -> list[dict[str, Any]]:
        """Returns the server's model cards; none if it keeps no list. It gives up soon."""
        try:
            listed = self._send("/models", None, max_retries=min(2, self._client.max_retries))
        except Absent, Refused:
            return []
        cards = listed.get("data") if isinstance(listed, dict) else listed
        return [card for card in cards or [] if isinstance(card, dict) and "id" in card]

    def native(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """Asks at a path outside OpenAI's protocol. It gives {} where the server lacks that."""
        try:
            found = self._send(self._root + path, body)
        except Absent, Refused:
            return {}
        return found if isinstance(found, dict) else {}

    def complete(self, body: dict[str, Any]) -> Completion:
        """Asks for a chat completion."""
        found = self._send("/chat/completions", body)
        try:
            return Completion.model_validate(found)
        except ValidationError:
            raise TransientError(
                f"{self.address} sent no completion: {self._brief(found)}"
            ) from None

    def _send(self, path: str, body: dict[str, Any] | None, **options: Any) -> Any:
        import openai

        client = self._client.with_options(**options) if options else self._client
        try:
            if body is None:
                return client.get(path, cast_to=object)
            return client.post(path, cast_to=object, body=body)
        except openai.APITimeoutError:
            fault: Exception = TransientError(f"{self.address} did not reply within scorer.timeout")
        except openai.APIConnectionError as error:
            fault = Unreachable(f"{self.address} cannot be reached: {self._brief(error.__cause__)}")
        except openai.APIStatusError as error:
            fault = self._fault(error.status_code, error.code, error.body)
        except ValueError:
            fault = TransientError(f"{self.address} sent a reply that is not JSON")
        raise fault  # out here it has no cause, which would hold the request's headers

    def _fault(self, status: int, code: str | None, body: Any) -> Exception:
        cause = self._brief(body.get("message", body) if isinstance(body, dict) else body)
        said = f"{self.address} answered {status}: {cause}"
        if status in (401, 403):
            remedy = f"Check {KEY}" if self._key else f"Set {KEY}"
            return InputError(f"scorer.server: {said}. {remedy} where the job runs.")
        if status == 404 or code == "model_not_found":
            return Absent(f"scorer.server: {said}. Check the address and the name {self._model}.")
        if status == 402 or code == "insufficient_quota":
            return InputError(f"scorer.server: {said}. Add credit, and run the same command again.")
        return TransientError(said) if status in (408, 409, 429) or status >= 500 else Refused(said)

    def _brief(self, cause: object) -> str:
        text = str(cause).replace(self._key, "[key]") if self._key else str(cause)
        text = re.sub(r"\S*\*{3,}\S*", "[key]", text)  # OpenAI shows a wrong key's two ends
        return " ".join(text.split())[:_LONGEST_CAUSE].rstrip(".")
