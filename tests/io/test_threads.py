from concurrent.futures import ThreadPoolExecutor

import torch

from gpuvis.io.threads import decoding_pool


def test_only_the_decoding_threads_work_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with decoding_pool() as decoding, ThreadPoolExecutor() as other:
            counts = [pool.submit(torch.get_num_threads).result() for pool in (decoding, other)]
        assert (*counts, torch.get_num_threads()) == (1, 3, 3)
    finally:
        torch.set_num_threads(before)
