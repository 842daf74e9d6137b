"""Threads that decode beside a computation without slowing it down."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch


def decoding_pool() -> ThreadPoolExecutor:
    """As many threads as torch has, each of which runs torch's operations on its own.

    Otherwise each would start a team of OpenMP threads. With more of those than cores, OpenMP puts
    them all to sleep between operations, and the model's many small ones take far longer.
    """
    return ThreadPoolExecutor(torch.get_num_threads(), initializer=_work_alone)


def _work_alone() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the rest
    # OpenMP's setting is for this thread, whereas torch.set_num_threads is also for later ones.
    with suppress(AttributeError):  # Windows does not look for it in the libraries of a library
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)
