"""Scores option letters with vLLM, in the worker's own process and on its GPUs."""

import os
from collections.abc import Iterator
from itertools import batched
from typing import Any

from deconfound.errors import InputError
from deconfound.hub import Pinned
from deconfound.scoring.chat import Chat, Prompts
from deconfound.scoring.chat_scorer import ChatScorer
from deconfound.scoring.inputs import is_qwen_vl
from deconfound.scoring.loading import load_processor
from deconfound.scoring.prompt import SAMPLE_RATE
from deconfound.scoring.settings import ScorerSettings

_MEMORY_SHARE = 0.9
_GROUPS_A_CALL = 32
"""Enough to fill vLLM's batches, and few enough for their decoded frames to fit in memory."""


def engine_arguments(pinned: Pinned, settings: ScorerSettings, gpus: float) -> dict[str, Any]:
    """Returns `vllm.LLM`'s arguments for a worker that has `gpus` GPUs."""
    revision = pinned.arguments.get("revision")
    return {
        "model": pinned.name,
        "revision": revision,
        "tokenizer_revision": revision,
        "trust_remote_code": settings.trust_remote_code,
        "dtype": settings.precision,
        "max_model_len": settings.max_tokens + 1 if settings.max_tokens else -1,  # what fits
        "tensor_parallel_size": max(1, int(gpus)),
        # Inside an actor it would otherwise ask Ray for GPUs besides those that the actor holds.
        "distributed_executor_backend": "mp" if gpus > 1 else "uni",
        "gpu_memory_utilization": _MEMORY_SHARE * min(gpus or 1, 1),
        "enable_prefix_caching": True,
        "max_logprobs": 128,
        "generation_config": "vllm",
    } | settings.options


class VllmEngine(ChatScorer):
    """A model in vLLM, whose prefix and encoder caches share a context between its questions."""

    def __init__(self, pinned: Pinned, settings: ScorerSettings, gpus: float) -> None:
        # Ray's workers have threads, which a forked process would lack.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        try:
            import vllm
        except ImportError as error:
            raise InputError(
                f"scorer.engine: vLLM cannot be imported ({error}). Install deconfound[vllm] on "
                "every node."
            ) from None
        config, self._processor = load_processor(pinned, settings)
        super().__init__(Chat(self._processor, config, settings), settings.model)
        self._options, self._is_qwen = settings.processor, is_qwen_vl(pinned.config)
        try:
            self._llm = vllm.LLM(**engine_arguments(pinned, settings, gpus))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"scorer.engine: vLLM could not load {settings.model}: {error}. Check "
                "scorer.options and extract.gpus, or remove scorer.engine."
            ) from error
        self.chat.limit = min(self.chat.limit, self._llm.model_config.max_model_len - 1)
        self._sampling = vllm.SamplingParams(
            max_tokens=1, logprob_token_ids=self._tokens, detokenize=False
        )

    @property
    def precision(self) -> str:
        """Returns the name of the weights' type."""
        return str(self._llm.model_config.dtype).removeprefix("torch.")

    def _token_logp(self, groups: Iterator[Prompts]) -> Iterator[list[float]]:
        for batch in batched(groups, _GROUPS_A_CALL, strict=False):
            prompts = [prompt for group in batch for prompt in self._prompts(group)]
            for output in self._llm.generate(prompts, self._sampling, use_tqdm=False):
                found = output.outputs[0].logprobs[0]
                yield [found[token].logprob for token in self._tokens]

    def _prompts(self, group: Prompts) -> list[dict[str, Any]]:
        clip, images = self.chat.pictures(group.material)
        media: dict[str, Any] = {"image": images} if images else {}
        options = dict(self._options)
        if clip:
            media["video"] = [(clip.frames, clip.timing | {"do_sample_frames": False})]
        if group.material.audio is not None:
            media["audio"] = [(group.material.audio, SAMPLE_RATE)]
        if self._is_qwen and (clip or images):  # the sizes that `load_processor` settled on
            part = self._processor.video_processor if clip else self._processor.image_processor
            options["size"] = dict(part.size)
        shown = {"multi_modal_data": media, "mm_processor_kwargs": options} if media else {}
        with self._tokenizing:
            return [{"prompt_token_ids": ids} | shown for ids in self.chat.token_ids(group.texts)]
