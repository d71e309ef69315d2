"""Brings any batch's tensors to a device."""

import copy
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch

from fastdl.gpu.lanes import Lane

BATCHES_AHEAD = 2  # on the device; workers may have dozens more ready, which wait in pinned memory
_PLAIN = frozenset([str, bytes, int, float, bool, type(None)])


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each leaf changed. A container is copied only if something in it changes."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        old = dict(value)
    elif hasattr(value, "to"):  # it knows best: a PackedSequence keeps one tensor on the CPU
        return change(value)
    elif isinstance(value, list | tuple):
        old = dict(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return value
    changed = {key: new for key, item in old.items() if (new := _mapped(item, change)) is not item}
    return _updated(value, old | changed, changed) if changed else value


def _updated(container: Any, items: dict[Any, Any], changed: dict[Any, Any]) -> Any:
    kind: Any = type(container)
    if isinstance(container, tuple):
        return kind(*items.values()) if hasattr(container, "_fields") else kind(items.values())
    if isinstance(container, Mapping) and not isinstance(container, MutableMapping):
        try:
            return kind(items)
        except TypeError:
            return items
    clone: Any = copy.copy(container)
    for key, item in changed.items():
        if isinstance(clone, list | MutableMapping):
            clone[key] = item
        else:
            object.__setattr__(clone, key, item)  # the dataclass may be frozen
    return clone


def _is_ordinary(leaf: Any) -> bool:
    """Whether it is a dense tensor on the host, with nothing more to it."""
    dense = type(leaf) is torch.Tensor and leaf.layout == torch.strided
    return dense and leaf.is_cpu and not (leaf.requires_grad or leaf.is_nested or leaf.is_quantized)


class Shipment:
    def __init__(self, batch: Any, number: int) -> None:
        self.batch, self.number = batch, number
        self.copies: list[torch.Tensor] | None = None  # until they are begun
        self.mark: Any = None


class Courier:
    """`trusts_pinned` is false where a pinned tensor may be a buffer that its maker will fill again."""

    def __init__(self, lane: Lane, trusts_pinned: bool) -> None:
        self.lane = lane
        self._trusts_pinned = trusts_pinned
        self._ready: weakref.WeakSet[Shipment] = weakref.WeakSet()
        self._lock = threading.Lock()

    def send(self, batch: Any, number: int) -> Shipment:
        """For a batch that is ready before it is wanted. Any thread may call it."""
        shipment = Shipment(self._staged(batch), number)
        with self._lock:
            self._ready.add(shipment)
            self._copy_ahead()
        return shipment

    def deliver(self, batch: Any) -> Any:
        """A batch or a Shipment, ready for use on the calling thread's current stream."""
        shipment = batch if type(batch) is Shipment else Shipment(self._staged(batch), 0)
        with self._lock:
            self._ready.discard(shipment)
            copies = self._copy(shipment) if shipment.copies is None else shipment.copies
            self._copy_ahead()
        self.lane.hand_over(copies, shipment.mark)
        # What remains moves itself, on the consumer's stream, where it needs no further care.
        return _mapped(shipment.batch, lambda leaf: leaf.to(self.lane.device) if callable(leaf.to) else leaf)

    def wrap(self, iterator: Any) -> Iterator[Any]:
        return _Delivered(iterator, self)

    def _staged(self, batch: Any) -> Any:
        with self.lane.entered():
            return _mapped(
                batch, lambda leaf: self.lane.staged(leaf, self._trusts_pinned) if _is_ordinary(leaf) else leaf
            )

    def _copy_ahead(self) -> None:
        waiting = sorted((each for each in self._ready if each.copies is None), key=lambda each: each.number)
        for shipment in waiting[: max(0, BATCHES_AHEAD - (len(self._ready) - len(waiting)))]:
            self._copy(shipment)

    def _copy(self, shipment: Shipment) -> list[torch.Tensor]:
        lane, copies = self.lane, []

        def begin(leaf: Any) -> Any:
            if not _is_ordinary(leaf):
                return leaf
            copies.append(leaf.to(lane.device, non_blocking=lane.pins))
            return copies[-1]

        with lane.entered():
            shipment.batch, shipment.mark = _mapped(shipment.batch, begin), lane.mark()
        shipment.copies = copies
        return copies


class _Delivered(Iterator[Any]):
    """One of torch's own iterators, whose batches go through a courier."""

    def __init__(self, iterator: Any, courier: Courier) -> None:
        self._iterator, self._courier = iterator, courier

    def __next__(self) -> Any:
        return self._courier.deliver(next(self._iterator))

    def __len__(self) -> int:
        return len(self._iterator)

    def _reset(self, loader: Any) -> None:
        self._iterator._reset(loader)
