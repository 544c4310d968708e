"""A progress bar, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[int], object]


def ignore_progress(completed_count: int) -> None:
    pass


@contextmanager
def show_progress(total: int | None, unit: str) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the number of units completed since its previous call."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield ignore_progress
        return
    from tqdm import tqdm

    with tqdm(
        total=total, unit=f" {unit}", unit_scale=total is None or total > 999, delay=1, leave=False
    ) as bar:
        yield bar.update
