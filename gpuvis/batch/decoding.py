"""Decoding files in threads, a bounded number ahead of their use."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future

from gpuvis.categorize import Categorizer
from gpuvis.errors import ImageError
from gpuvis.io.decode import Picture
from gpuvis.io.find import Found
from gpuvis.io.threads import decoding_pool

WAIT_SECONDS = 1.0  # a batch of slow files starts with those that are decoded by then


def picture_or_cause(model: Categorizer, file: Found, scene: bool = False) -> Picture | str:
    """A file as the model reads it, or why it cannot be read."""
    try:
        return file.error or model.read(file.source, file.mask_source, scene=scene)
    except ImageError as error:
        return str(error).removeprefix(f"{file.path}: ")


def read_ahead[Decoded](
    read: Callable[[Found], Decoded], files: Iterable[Found], length: Callable[[], int]
) -> Generator[list[Decoded], None, None]:
    """Yields what `read` gives, in order and in batches, while threads read one more batch."""
    waiting: deque[Future[Decoded]] = deque()
    pool = decoding_pool()
    try:
        for file in files:
            waiting.append(pool.submit(read, file))
            while len(waiting) >= 2 * length():
                yield _take(waiting, length())
        while waiting:
            yield _take(waiting, length())
    finally:
        pool.shutdown(cancel_futures=True)


def _take[Decoded](waiting: deque[Future[Decoded]], count: int) -> list[Decoded]:
    deadline = time.monotonic() + WAIT_SECONDS
    batch = [waiting.popleft().result()]
    while waiting and len(batch) < count and (waiting[0].done() or time.monotonic() < deadline):
        batch.append(waiting.popleft().result())
    return batch
