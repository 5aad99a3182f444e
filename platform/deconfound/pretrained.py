"""Loads a transformers model or tokenizer whole, or says why not.

Left to itself, transformers makes up the layers and the vocabulary that it does not find.
"""

import difflib
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from deconfound.errors import InputError

ENCODER_UNUSED = ("pooler.",)
"""Layers that a text encoder's checkpoint may lack, since we never read their output."""
_LOADING_ARGUMENTS = ("use_fast", "backend", "token", "subfolder", "fix_mistral_regex", "legacy")


def load_network(
    kind: Any, name: str, setting: str, unused: tuple[str, ...] = (), /, **arguments: Any
) -> Any:
    """Calls `kind.from_pretrained` for the job key `setting`.

    Raises InputError if any weight is absent.

    Weights whose names begin with one of `unused` may be absent.
    """
    # Else transformers fetches and runs GPU kernels from the Hub, whatever `trust_remote_code` is.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    if arguments.get("device_map") == "meta":
        arguments["use_kernels"] = False  # it has none for that device
    with explaining(name, setting):
        network, report = kind.from_pretrained(name, output_loading_info=True, **arguments)
    absent = (key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if missing := sorted(key for key in absent if not key.startswith(unused)):
        stray = "".join(f" (it has {key})" for key in sorted(report["unexpected_keys"])[:1])
        raise InputError(
            f"{setting}: {name} lacks {len(missing)} of {type(network).__name__}'s weights, such "
            f"as {missing[0]}{stray}, so they would be random. Save the whole model with "
            "save_pretrained, after merging any adapter."
        )
    return network


def load_reader(kind: Any, name: str, setting: str, **arguments: Any) -> Any:
    """Loads a tokenizer or a processor. Raises InputError if its vocabulary is absent."""
    with explaining(name, setting):
        reader = kind.from_pretrained(name, **arguments)
    tokenizer = getattr(reader, "tokenizer", reader)
    # Without its files, a tokenizer has its special tokens and at most a word boundary.
    if len(tokenizer) <= len({*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}) + 1:
        raise InputError(
            f"{setting}: {name} has no tokenizer files, so every word would be unknown. Save the "
            "tokenizer beside the model."
        )
    return reader


def check_options(reader: Any, options: Mapping[str, Any], setting: str) -> None:
    """Raises InputError for an option that no part of `reader`, as it loads by default, has."""
    parts = [reader, *(getattr(reader, name) for name in getattr(reader, "get_attributes", list)())]
    known = set(_LOADING_ARGUMENTS)
    for part in parts:
        known |= {*dir(part), *getattr(part, "SPECIAL_TOKENS_ATTRIBUTES", ())}
        known |= {*inspect.signature(type(part)).parameters}
        known |= {*getattr(getattr(part, "valid_kwargs", None), "__annotations__", ())}
    for name in options.keys() - known:
        (nearest,) = difflib.get_close_matches(name, sorted(known), 1, 0)
        raise InputError(
            f"{setting}: {type(reader).__name__} has no option `{name}`. Did you mean `{nearest}`?"
        )


@contextmanager
def explaining(name: str, setting: str) -> Iterator[None]:
    """Turns transformers' errors on loading `name` into one line."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0].removesuffix(".")[:300]
        raise InputError(
            f"{setting}: {name} does not load ({cause}). Check that it is a whole model of the "
            "right kind."
        ) from None
