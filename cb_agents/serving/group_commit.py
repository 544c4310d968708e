"""Group commit: calls that arrive during one commit share the next one, and its disk flush."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")

MAX_BATCH_SIZE = 1000  # keeps a statement's parameters within the databases' limits


@dataclass
class Batch(Generic[Item]):
    items: list[Item] = field(default_factory=list)
    is_done: bool = False
    error: BaseException | None = None


class GroupCommitter(Generic[Item]):
    """Passes the items of concurrent threads to `write` together. It has no thread of its own."""

    def __init__(self, write: Callable[[Sequence[Item]], None]) -> None:
        self._write, self._condition = write, threading.Condition()
        self._open_batch: Batch[Item] = Batch()
        self._is_writing = False

    def commit(self, items: Sequence[Item]) -> None:
        """Return once `items` are written, or raise the error of their batch."""
        with self._condition:
            if len(self._open_batch.items) + len(items) > MAX_BATCH_SIZE:
                self._open_batch = Batch()
            batch = self._open_batch
            batch.items += items
            while self._is_writing and not batch.is_done:
                self._condition.wait()
            if is_leader := not batch.is_done:
                self._is_writing = True
                if batch is self._open_batch:
                    self._open_batch = Batch()
        if is_leader:
            self._write_batch(batch)
        elif isinstance(batch.error, Exception):
            raise batch.error
        elif batch.error is not None:
            raise InterruptedError("the thread that was committing this call was interrupted")

    def _write_batch(self, batch: Batch[Item]) -> None:
        try:
            self._write(batch.items)
        except BaseException as error:
            batch.error = error
            raise
        finally:
            with self._condition:
                batch.is_done, self._is_writing = True, False
                self._condition.notify_all()
