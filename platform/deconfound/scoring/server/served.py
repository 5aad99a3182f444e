"""Finds out which model a server has, and the best way to ask it for the letters."""

from dataclasses import dataclass, field
from typing import Any

from deconfound.data.questions import LETTERS
from deconfound.errors import InputError
from deconfound.scoring.letters import spellings
from deconfound.scoring.prompt import Ask, spaced, wording
from deconfound.scoring.server.connection import Connection, Refused
from deconfound.scoring.settings import Input, ScorerSettings
from deconfound.storage import digest

_NEXT_TOKEN = {
    "max_tokens": 1,
    "temperature": 1,  # SGLang's log-probabilities come after it
    "logprobs": True,
    "chat_template_kwargs": {"enable_thinking": False},
}
_CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
_WHOLE_REPLY = {"max_tokens": 256, "temperature": 0}
_FROM_BEST_TO_PLAINEST: list[dict[str, Any]] = [
    _WHOLE_REPLY | {"logprobs": True, "top_logprobs": 20},
    _WHOLE_REPLY | {"logprobs": True, "top_logprobs": 5},
    _WHOLE_REPLY,
    {},  # reasoning models take no temperature, and think for longer
]
_UNLIMITED_TOP = 100
_MOST_NAMES = 8


@dataclass(frozen=True)
class Served:
    """A server's model, and what its requests hold."""

    weights: dict[str, Any]
    """All that the server says of the model which could change its answers."""
    fields: dict[str, Any]
    """Of each request, besides the model and the messages."""
    begun: str = ""
    """The start of the reply, if the server can continue one."""
    replies_as: str | None = None
    """The model's name in a reply, where a trial request has shown it."""
    concurrency: int = 8
    has_slots: bool = False
    """Each of its `concurrency` requests has a prompt cache of its own, which it can ask for."""
    lacks: frozenset[Input] = field(default_factory=frozenset)
    """The media that it is known not to take."""

    @property
    def revision(self) -> str:
        """Returns a digest of all that decides its answers. The address is no part of it."""
        return digest(self.weights, self.fields, self.begun)


def describe(connection: Connection, settings: ScorerSettings) -> Served:
    """Asks the server about `scorer.model`. Raises InputError or TransientError."""
    name, cards = settings.model, connection.models()
    card = next((c for c in cards if name in (c["id"], *(c.get("aliases") or ()))), None)
    # These answer for their one model under any name, so a wrong one would pass unseen.
    if not card and any(c.get("owned_by") in _SELF_HOSTED for c in cards):
        raise _unknown(name, cards, connection)
    if card and (of_kind := _SELF_HOSTED.get(card.get("owned_by", ""))):
        return of_kind(connection, card, settings)
    served = _by_trial(connection, settings)
    # A hosted service may take names that it does not list, but its reply names the model.
    if not card and any(c["id"] == served.replies_as for c in cards) and len(cards) == 1:
        raise _unknown(name, cards, connection)
    return served


def _unknown(name: str, cards: list[dict[str, Any]], connection: Connection) -> InputError:
    names = ", ".join(str(card["id"]) for card in cards[:_MOST_NAMES])
    return InputError(f"scorer.model: {connection.address} has no {name}. Choose from {names}.")


def _vllm(connection: Connection, card: dict[str, Any], settings: ScorerSettings) -> Served:
    """Asks for the letters' tokens by id. A release that ignores those lists its top 20."""
    ids = set()
    for text in (text for letter in LETTERS for text in spellings(letter)):
        asked = {"model": settings.model, "prompt": text, "add_special_tokens": False}
        if len(tokens := connection.native("/tokenize", asked).get("tokens", [])) == 1:
            ids.add(tokens[0])
    chosen = {"top_logprobs": 20} | ({"logprob_token_ids": sorted(ids)} if ids else {})
    weights = {key: card.get(key) for key in ("root", "parent", "max_model_len")}
    return Served(weights, _next_token(settings) | chosen, settings.answer_prefix, concurrency=64)


def _sglang(connection: Connection, card: dict[str, Any], settings: ScorerSettings) -> Served:
    about = connection.native("/model_info") or connection.native("/get_model_info")
    weights = {key: about.get(key) for key in ("model_path", "weight_version")}
    weights["max_model_len"] = card.get("max_model_len")
    fields = _next_token(settings) | {"top_logprobs": _UNLIMITED_TOP}
    return Served(weights, fields, settings.answer_prefix, concurrency=64)


def _llama_cpp(connection: Connection, card: dict[str, Any], settings: ScorerSettings) -> Served:
    about, prefix = connection.native("/props"), settings.answer_prefix
    fields = _next_token(settings) | {"top_logprobs": _UNLIMITED_TOP}
    # It joins a begun reply to the template with no space, where transformers has one.
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": prefix}]
    shown = connection.native("/apply-template", fields | {"messages": turns}).get("prompt", " ")
    takes = about.get("modalities", {})
    needs: dict[Input, str] = {"video": "vision", "image": "vision", "audio": "audio"}
    return Served(
        {"meta": card.get("meta")} | {k: about.get(k) for k in ("model_path", "chat_template")},
        fields,
        spaced(prefix, after=shown.removesuffix(prefix)),
        concurrency=about.get("total_slots", 1),
        has_slots="total_slots" in about,
        lacks=frozenset(kind for kind, need in needs.items() if takes.get(need) is False),
    )


_SELF_HOSTED = {"vllm": _vllm, "sglang": _sglang, "llamacpp": _llama_cpp}
"""By a model card's `owned_by`."""


def _next_token(settings: ScorerSettings) -> dict[str, Any]:
    return _NEXT_TOKEN | (_CONTINUING if settings.answer_prefix else {})


def _by_trial(connection: Connection, settings: ScorerSettings) -> Served:
    """Asks any other server one short question, in ever plainer ways until it replies."""
    text = wording("", Ask("Which is a colour?", ("red", "dog")), settings.instruction)
    asked = {"model": settings.model, "messages": [{"role": "user", "content": text}]}
    cause = f"{connection.address} gave an empty reply"
    for fields in _FROM_BEST_TO_PLAINEST:
        try:
            reply = connection.complete(asked | fields | settings.options)
        except Refused as error:
            cause = str(error)
            continue
        if reply.text.strip() and ("logprobs" not in fields or reply.tokens):
            return Served({"model": reply.model}, fields, replies_as=reply.model)
    raise InputError(f"scorer.server: {cause}. Check scorer.model and scorer.options.")
