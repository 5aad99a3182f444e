"""Has a model's vision tower encode a frame once, however many prompts show it."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched
from typing import Any

import torch

_TOWERS = ("vision_model", "vision_tower", "image_tower", "video_tower", "visual")
_EACH_PICTURE_ALONE = ("clip_vision_model", "siglip_vision_model", "smolvlm_vision")
"""With any other tower, such as Qwen's, which reads frames in pairs, only a whole clip repeats."""
_SPARE_FRAMES, _WHOLE_CLIPS = 8, 2


@dataclass(frozen=True, eq=False)
class _Frame:
    """One picture's inputs to a tower, by argument, and its output once it has one."""

    inputs: dict[str, Any]
    checksum: float
    """Equal for equal pictures, so that most others need not be compared."""
    output: dict[str, Any]

    def is_like(self, other: _Frame) -> bool:
        if self.checksum != other.checksum or self.inputs.keys() != other.inputs.keys():
            return False
        pairs = ((value, other.inputs[name]) for name, value in self.inputs.items())
        return all(torch.equal(a, b) if torch.is_tensor(a) else a == b for a, b in pairs)


class _Tower:
    """Stands in for a tower's `forward`, and keeps the outputs of the frames last seen."""

    def __init__(self, module: Any, layers: list[int]) -> None:
        self.module, self._forward, self._layers = module, module.forward, layers
        self._is_split = module.config.model_type in _EACH_PICTURE_ALONE
        self._known: deque[_Frame] = deque()
        self._room = _WHOLE_CLIPS
        self._kind: Any = None

    def __call__(self, *given: torch.Tensor, **named: Any) -> Any:
        if not self._is_split:
            inputs = dict(enumerate(given)) | named
            clip = self._recall(_Frame({str(k): v for k, v in inputs.items()}, 0.0, {}))
            if not clip.output:
                clip.output["whole"] = self._forward(*given, **named)
            self._forget()
            return copy.deepcopy(clip.output["whole"])  # the model writes to what it is given
        named |= {"pixel_values": given[0]} if given else {}
        pixels = named["pixel_values"]
        frames = [
            self._recall(_Frame({k: _part(v, i) for k, v in named.items()}, checksum, {}))
            for i, checksum in enumerate(pixels[:, 0, pixels.shape[2] // 2].amax(1).tolist())
        ]
        new = [frame for frame in dict.fromkeys(frames) if not frame.output]
        # One frame fills a processor's cores, and more than one outgrow its caches.
        for batch in batched(new, 1 if pixels.is_cpu else len(frames), strict=False):
            output = self._forward(**{k: _joined([f.inputs[k] for f in batch]) for k in named})
            self._kind = type(output)
            for i, frame in enumerate(batch):
                frame.output.update({k: _part(self._needed(v), i) for k, v in output.items()})
        self._room = max(self._room, 2 * len(frames) + _SPARE_FRAMES)
        self._forget()
        return self._kind(**{k: _joined([f.output[k] for f in frames]) for k in frames[0].output})

    def _recall(self, frame: _Frame) -> _Frame:
        """Returns the known frame that is like this one, or else this one, as the newest."""
        if known := next(filter(frame.is_like, self._known), None):
            self._known.remove(known)
        self._known.append(known or frame)
        return known or frame

    def _forget(self) -> None:
        while len(self._known) > self._room:
            self._known.popleft()

    def _needed(self, value: Any) -> Any:
        """Drops the states of the layers that the model does not read."""
        if not (isinstance(value, tuple) and self._layers):
            return value
        wanted = {layer % len(value) for layer in self._layers}
        return tuple(state if i in wanted else None for i, state in enumerate(value))


def _part(value: Any, index: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_part(own, index) for own in value)
    return value[index : index + 1] if torch.is_tensor(value) else value


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(_joined(list(own)) for own in zip(*parts, strict=True))
    return torch.cat(parts) if torch.is_tensor(parts[0]) else parts[0]


class FrameMemory:
    """The recent outputs of a model's vision towers."""

    def __init__(self, model: Any) -> None:
        read = getattr(model.config, "vision_feature_layer", [])
        layers = [read] if isinstance(read, int) else list(read)
        found = (getattr(model.base_model, name, None) for name in _TOWERS)
        self._towers = [_Tower(module, layers) for module in found if hasattr(module, "config")]

    @contextmanager
    def used(self) -> Iterator[None]:
        """Has the model use and add to the memory during the block, unless it is training."""
        with ExitStack() as undoing:
            for tower in self._towers if torch.is_inference_mode_enabled() else ():
                undoing.callback(setattr, tower.module, "forward", tower.module.forward)
                tower.module.forward = tower
            yield
