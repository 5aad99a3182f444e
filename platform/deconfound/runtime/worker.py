"""One training process and what it shares with its peers. Needs no Ray."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist

from deconfound.runtime.records import Event, Point


@dataclass(frozen=True)
class Worker:
    """One training process.

    All run the same code, and must call these methods in the same order.
    """

    device: torch.device
    listener: Callable[[Event], None] = lambda event: None
    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        """Says whether this is the worker that writes files and reports."""
        return self.rank == 0

    def report(self, event: Event) -> None:
        """Passes an event to the driver, if this is the first worker."""
        if self.is_first:
            self.listener(event)

    def without_curves(self) -> Worker:
        """Returns this worker, for a phase whose progress is shown but whose losses are not."""
        return replace(self, listener=lambda e: None if isinstance(e, Point) else self.listener(e))

    def alone(self) -> Worker:
        """Returns this process as a team of one. Only the first worker's events are passed on."""
        return Worker(self.device, self.report)

    def gather[T](self, value: T) -> list[T]:
        """Returns every worker's `value`, in rank order. Keep tensors in it on the CPU."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def map[T](self, function: Callable[[Any], T], batches: list[Any]) -> list[T]:
        """Returns `function` of each batch, in order, with the batches divided among the
        workers.
        """
        shares = self.gather([function(batch) for batch in batches[self.rank :: self.count]])
        return [shares[i % self.count][i // self.count] for i in range(len(batches))]

    def sum_gradients(self, parameters: Iterable[torch.nn.Parameter]) -> None:
        """Add up gradients across workers, including those whose share of a batch was empty."""
        if self.count == 1:
            return
        parameters = list(parameters)
        used = torch.tensor([float(p.grad is not None) for p in parameters], device=self.device)
        pieces = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        flat = torch.cat([*pieces, used])
        dist.all_reduce(flat)
        *sums, used = flat.split([p.numel() for p in parameters] + [len(parameters)])
        for parameter, total, is_used in zip(parameters, sums, used.tolist(), strict=True):
            parameter.grad = total.view_as(parameter) if is_used else None
