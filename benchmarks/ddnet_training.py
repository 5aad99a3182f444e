"""Forward and backward time of packed events, against a row for each sentence.

Both baselines use the same model and intervention, and transformers' own loss. One pads rows to
128 tokens, as VisualCOMET's code does; the other pads to the longest row of a batch.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from benchmarks import ddnet_workload as workload
from deconfound.ddnet.model import Generator
from deconfound.ddnet.packing import Example, Row, lay_out

VISUALCOMET_LENGTH = 128
IGNORED = -100


def row_per_sentence(
    model: Generator, examples: Sequence[Example], length: int = 0
) -> torch.Tensor:
    """The summed loss, with logits at every position of every row."""
    rows = [Row(e.context, [(0, sentence)]) for e in examples for sentence in e.sentences]
    laid = lay_out(rows, length=length).to(model.device)
    labels = laid.tokens.masked_fill(laid.segments < 0, IGNORED)
    labels[torch.arange(len(rows)), [len(row.context.tokens) for row in rows]] = IGNORED
    routes = torch.tensor(np.concatenate([e.routes for e in examples]), dtype=torch.float32)
    routes = routes.to(model.device).repeat_interleave(labels.shape[1], dim=0)
    adjust = model.intervention.prepare()

    def hook(_: torch.nn.Module, hidden: tuple[torch.Tensor]) -> torch.Tensor:
        return adjust(hidden[0].flatten(0, 1), routes).view_as(hidden[0])

    with model.backbone.get_output_embeddings().register_forward_pre_hook(hook):
        output = model.backbone(
            inputs_embeds=model.embed(laid),
            attention_mask=laid.present.long(),
            labels=labels,
            use_cache=False,
        )
    return output.loss * (labels != IGNORED).sum()


def measure(
    model: Generator,
    loss: Callable[[Sequence[Example]], torch.Tensor],
    examples: Sequence[Example],
    batch_size: int,
) -> tuple[float, float, torch.Tensor]:
    """Seconds, the loss and the gradient of one pass over `examples`."""
    loss(examples[:1]).backward()
    model.zero_grad()
    workload.synchronize(model)
    total, start = 0.0, time.perf_counter()
    for first in range(0, len(examples), batch_size):
        value = loss(examples[first : first + batch_size])
        value.backward()
        total += value.item()
    workload.synchronize(model)
    seconds = time.perf_counter() - start
    return seconds, total, torch.cat([p.grad.flatten() for p in model.parameters()])


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--events", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=8, help="events, for the packed layout")
    parser.add_argument("--row-batch-size", type=int, default=2, help="events, for the baselines")
    arguments = parser.parse_args()
    model = workload.build_model(arguments.model, arguments.device)
    examples = workload.build_examples(model, arguments.annotations, arguments.events)
    sentences = len(examples) * workload.SENTENCES
    context = np.mean([len(example.context.tokens) for example in examples])
    labels = np.mean([len(sentence) - 1 for e in examples for sentence in e.sentences])
    print(f"{sentences} sentences of {labels:.1f} tokens after contexts of {context:.1f}")
    print(f"{arguments.model} on {model.device} with {torch.get_num_threads()} threads")

    product = workload.as_product(model, arguments.stock_kernels)
    seconds, loss, gradient = measure(
        product, lambda batch: -product(batch).total.sum(), examples, arguments.batch_size
    )
    print(f"{'packed':>16}: {sentences / seconds:7.1f} sentences/s")
    for name, length in {"dynamic padding": 0, "padded to 128": VISUALCOMET_LENGTH}.items():
        plain = partial(row_per_sentence, model, length=length)
        slow, own_loss, own_gradient = measure(model, plain, examples, arguments.row_batch_size)
        loss_error = abs(own_loss / loss - 1)
        gradient_error = ((own_gradient - gradient).norm() / gradient.norm()).item()
        print(
            f"{name:>16}: {sentences / slow:7.1f} sentences/s; packed is {slow / seconds:.1f}x; "
            f"loss differs by {loss_error:.0e} and the gradient by {gradient_error:.0e}"
        )
        if loss_error > 1e-4 or gradient_error > 1e-3:
            raise SystemExit("The layouts disagree.")


if __name__ == "__main__":
    main()
