"""A transformers text encoder that gives one vector for a question with an option."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn

from deconfound.devices import to_device

_TOKENS_A_PASS = {"cpu": 768, "cuda": 32768}


class TextEncoder(nn.Module):
    """The mean of a transformers encoder's last states."""

    def __init__(
        self,
        name: str,
        max_tokens: int,
        setting: str = "calibrator.encoder",
        device_map: str | None = None,
        **source: str,
    ) -> None:
        """Loads the model.

        Raises InputError, naming `setting`. On the device `meta` no weights are read.
        """
        import transformers

        from deconfound import pretrained
        from deconfound.kernels import with_fast_layers

        super().__init__()
        with pretrained.explaining(name, setting):
            config = transformers.AutoConfig.from_pretrained(name, **source)
        is_listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        kind = transformers.AutoModelForTextEncoding if is_listed else transformers.AutoModel
        how = {"dtype": torch.float32, "device_map": device_map, **source}
        network = pretrained.load_network(kind, name, setting, pretrained.ENCODER_UNUSED, **how)
        self.model = with_fast_layers(network)
        self.tokenizer = pretrained.load_reader(transformers.AutoTokenizer, name, setting, **source)
        self.width: int = config.hidden_size
        self._max_tokens = min(max_tokens, self.tokenizer.model_max_length)

    def tokenize(self, pairs: Sequence[tuple[str, str]]) -> list[np.ndarray]:
        """Returns each pair's [inputs, tokens]: its ids and, if the model reads them, segment
        ids.
        """
        tokens = []
        for some in batched(pairs, 10_000, strict=False):
            questions, options = map(list, zip(*some, strict=True))
            made = self.tokenizer(
                questions,
                options,
                truncation=True,
                max_length=self._max_tokens,
                split_special_tokens=True,
            )
            names = [name for name in ("input_ids", "token_type_ids") if name in made]
            tokens += [np.array(rows, np.int32) for rows in zip(*map(made.get, names), strict=True)]
        return tokens

    def passes(self, tokens: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns indices of rows that go through the model together: like lengths, bounded in
        tokens.
        """
        lengths = np.array([row.shape[1] for row in tokens])
        order, budget = np.argsort(-lengths, kind="stable"), _TOKENS_A_PASS[self.model.device.type]
        passes, start = [], 0
        while start < len(order):
            passes.append(order[start : start + max(1, budget // lengths[order[start]])])
            start += len(passes[-1])
        return passes

    def encode(self, tokens: Sequence[np.ndarray]) -> Tensor:
        """Returns the features [rows, width] of rows that fit in one pass."""
        longest = max(row.shape[1] for row in tokens)
        inputs = np.zeros((len(tokens[0]) + 1, len(tokens), longest), np.int64)
        inputs[1] = self.tokenizer.pad_token_id or 0
        for i, row in enumerate(tokens):
            inputs[0, i, : row.shape[1]] = 1
            inputs[1:, i, : row.shape[1]] = row
        tensors = to_device(inputs, self.model.device)
        names = ("attention_mask", "input_ids", "token_type_ids")
        states = self.model(**dict(zip(names, tensors, strict=False))).last_hidden_state.float()
        mask = tensors[0, ..., None]
        return (states * mask).sum(1) / mask.sum(1)

    def forward(self, tokens: Sequence[np.ndarray]) -> Tensor:
        """Returns the features [rows, width] of any number of rows."""
        passes = self.passes(tokens)
        features = torch.cat([self.encode([tokens[i] for i in rows]) for rows in passes])
        return features[to_device(np.argsort(np.concatenate(passes)), features.device)]
