"""Turns a context and its questions into one model's inputs."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from PIL import Image
from transformers.video_utils import VideoMetadata

from deconfound.data.media.video import Clip
from deconfound.data.questions import LETTERS
from deconfound.errors import InputError
from deconfound.scoring.letters import spellings
from deconfound.scoring.prompt import Ask, Material, cut_at, cut_points, passage, spaced, wording
from deconfound.scoring.settings import ScorerSettings

_NO_LIMIT = 10**8
_LARGEST_STEP = 64
_OPEN_REASONING = re.compile(r"(?:<([\w:]*(?:think|thinking|reasoning))>|\[(THINK)\])\s*\Z")
_MOST_PIECES_A_TOKEN = 8


@dataclass(frozen=True)
class Prompts:
    """Questions on one context, whose prompts begin with the same tokens."""

    positions: list[int]
    """Of these questions among those that were asked."""
    texts: list[str]
    material: Material
    shared: dict[str, torch.Tensor]
    """The model's inputs for the common beginning, with all media. Ids are [1, tokens]."""
    tails: list[list[int]]
    """The rest of each prompt's token ids."""
    shown: float
    """The share of the passage that they hold."""

    @property
    def ids(self) -> list[list[int]]:
        """Returns each whole prompt's token ids."""
        beginning = self.shared["input_ids"][0].tolist()
        return [beginning + tail for tail in self.tails]


class Chat:
    """Wraps a processor, or a text model's tokenizer. Use it from one thread at a time."""

    def __init__(self, processor: Any, config: Any, settings: ScorerSettings) -> None:
        self._processor, self._config, self._settings = processor, config, settings
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self._is_multimodal = self.tokenizer is not processor
        self.limit = settings.max_tokens or self._model_limit()
        added = self.tokenizer.added_tokens_decoder.values()
        special = {token.content for token in added if token.special or token.content[0] == "<"}
        special |= {getattr(processor, f"{kind}_token", "") for kind in ("image", "video", "audio")}
        names = sorted(re.escape(name) for name in special if isinstance(name, str) and name[1:])
        self._special = re.compile("|".join(names) or r"(?!)")

    def _model_limit(self) -> int:
        text = self._config.get_text_config()
        stated = getattr(text, "max_position_embeddings", None) or self.tokenizer.model_max_length
        return min(stated, _NO_LIMIT)

    def letter_tokens(self) -> list[list[int]]:
        """Returns for each letter, the tokens that spell it with and without a space before it."""
        vocabulary = self.tokenizer.get_vocab()
        found = []
        for letter in LETTERS:
            ids = {vocabulary[letter]} if letter in vocabulary else set()
            for spelling in spellings(letter):
                encoded = self.tokenizer.encode(spelling, add_special_tokens=False)
                if len(encoded) == 1 and encoded[0] != self.tokenizer.unk_token_id:
                    ids.add(encoded[0])
            found.append(sorted(ids))
        return found

    def render(self, material: Material, shared: str, ask: Ask) -> str:
        """Returns the whole prompt as text, with a placeholder for each medium."""
        prompt = self._turn(material, shared, ask)
        if self._config.is_encoder_decoder and not self._is_multimodal:
            return prompt
        if opened := _OPEN_REASONING.search(prompt):  # else the next token would be a thought
            prompt += f"\n</{opened[1]}>\n\n" if opened[1] else f"[/{opened[2]}]"
        prefix = self._settings.answer_prefix
        return prompt + spaced(prefix, after=prompt)

    @property
    def opens_reasoning(self) -> bool:
        """Says whether the model's template begins a reply with reasoning, which `render`
        closes.
        """
        return bool(_OPEN_REASONING.search(self._turn(Material(), "", Ask("?", ("a", "b")))))

    def _turn(self, material: Material, shared: str, ask: Ask) -> str:
        """Returns the user's turn and the start of the reply, as the model's template
        writes them.
        """
        text = wording(shared, ask, self._settings.instruction)
        # A space inside `<image>` keeps a user's text from being read as a control token.
        text = self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)
        if self._config.is_encoder_decoder and not self._is_multimodal:
            return text
        kinds = self._kinds(material)
        if self._processor.chat_template:
            parts = [*({"type": kind} for kind in kinds), {"type": "text", "text": text}]
            turn = {"role": "user", "content": parts if self._is_multimodal else text}
            thinks = "enable_thinking" in str(self._processor.chat_template)
            switches = {"enable_thinking": False} if thinks else {}
            prompt = self._processor.apply_chat_template(
                [turn], add_generation_prompt=True, tokenize=False, **switches
            )
        elif self._config.model_type in ("video_llava", "llava"):  # published without a template
            marks = "".join(f"{getattr(self._processor, f'{kind}_token')}\n" for kind in kinds)
            prompt = f"USER: {marks}{text} ASSISTANT:"
        elif self._is_multimodal:
            raise InputError(f"scorer.model: {self._settings.model} has no chat template.")
        else:
            prompt = f"{text}\n"
        return prompt

    def inputs(self, material: Material, text: str) -> dict[str, torch.Tensor]:
        """Returns one whole prompt, as the processor gives it."""
        clip, images = self.pictures(material)
        media: dict[str, Any] = {"images": [images]} if images else {}
        if clip:
            metadata = [VideoMetadata(**clip.timing)]
            media |= {
                "videos": [clip.frames],
                "video_metadata": metadata,
                "do_sample_frames": False,
            }
        if material.audio is not None:
            media["audio"] = [material.audio]
        adds = self._adds_special_tokens(text)
        made = self._processor(text=[text], **media, add_special_tokens=adds, return_tensors="pt")
        return dict(made)

    def pictures(self, material: Material) -> tuple[Clip | None, list[Image.Image]]:
        """Returns the video and the images that this model is shown."""
        return material.pictures(self._takes_video)

    def encode(self, material: Material, asks: Sequence[Ask]) -> list[Prompts]:
        """Returns the prompts, without those that leave no room for any of their context.

        The media is processed once. How much of the passage a question sees depends on its own
        length, rounded up, and never on which other questions are asked with it.
        """
        whole = passage(material)
        texts = [self.render(material, whole, ask) for ask in asks]
        ids = self.token_ids(texts)
        first = self.inputs(material, texts[0])
        media_tokens = first["input_ids"].shape[1] - len(ids[0])
        by_room = defaultdict(list)
        for i, ask in enumerate(asks):
            if media_tokens + len(ids[i]) <= self.limit:
                by_room[_NO_LIMIT].append(i)
                continue
            bare = media_tokens + len(self.token_ids([self.render(material, "", ask)])[0])
            if (room := self.limit - bare) >= 0:
                by_room[_rounded_down(room)].append(i)
        groups = []
        for room, positions in by_room.items():
            shared = whole if room == _NO_LIMIT else self._cut(material, asks[positions[0]], room)
            if whole and not shared and not material.has_media:
                continue  # its score would be the blind one
            own = [self.render(material, shared, asks[i]) for i in positions]
            inputs = first if own[0] == texts[0] else self.inputs(material, own[0])
            shown = len(shared) / len(whole) if whole else 1.0
            groups.append(Prompts(positions, own, material, *self._share(inputs, own), shown))
        return groups

    def _share(
        self, inputs: dict[str, torch.Tensor], texts: list[str]
    ) -> tuple[dict[str, torch.Tensor], list[list[int]]]:
        """Cut the first prompt's inputs where the prompts' tokens begin to differ."""
        ids = self.token_ids(texts)
        low, high = min(ids), max(ids)
        common = next(
            (i for i, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low)
        )
        common = min(common, min(map(len, ids)) - 1)
        tails = [row[common:] for row in ids]
        full = inputs["input_ids"]
        length = full.shape[1] - len(tails[0])
        if full[0, length:].tolist() != tails[0]:  # the processor changed the text's end
            return {}, tails
        return {k: v[:, :length] if v.shape == full.shape else v for k, v in inputs.items()}, tails

    def _cut(self, material: Material, ask: Ask, room: int) -> str:
        """Returns the longest start of the passage that lengthens a prompt by at most `room`
        tokens.
        """
        text = passage(material)
        ends = [0, *islice(cut_points(text), _MOST_PIECES_A_TOKEN * room)]

        def length(end: int) -> int:
            return len(self.token_ids([self.render(material, text[:end], ask)])[0])

        return cut_at(text, ends[bisect_right(ends, length(0) + room, lo=1, key=length) - 1])

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        """Tokenises rendered prompts, with each medium still one placeholder."""
        return self.tokenizer(
            texts, add_special_tokens=self._adds_special_tokens(texts[0])
        ).input_ids

    def _adds_special_tokens(self, text: str) -> bool:
        """Returns as `apply_chat_template(tokenize=True)` decides it."""
        if self._is_multimodal:
            return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))
        return self._config.is_encoder_decoder or not self._processor.chat_template

    @property
    def _takes_video(self) -> bool:
        has_video = getattr(self._processor, "video_processor", None) is not None
        return has_video and self._settings.frames_as != "images"

    def _kinds(self, material: Material) -> list[str]:
        has_clip = bool(material.clip and self._takes_video)
        frames = len(material.clip.frames) if material.clip and not has_clip else 0
        images = ["image"] * (frames + len(material.images))
        return ["video"] * has_clip + images + ["audio"] * (material.audio is not None)


def _rounded_down(room: int) -> int:
    """Less by at most a sixteenth, so that questions of like length share one cut and its pass."""
    return room - room % min(_LARGEST_STEP, 1 << max(0, room.bit_length() - 5))
