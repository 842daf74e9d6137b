"""Operations that a CPU runs, but that CUDA refuses, or runs only on some machines."""

from torch.utils._python_dispatch import TorchDispatchMode

PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "convolution", "_convolution"}
# From the manual of `torch.use_deterministic_algorithms`; gpuvis needs no gradients.
NONDETERMINISTIC = {"histc", "put", "index_reduce", "max_unpool2d", "max_unpool3d"}


class CudaRules(TorchDispatchMode):
    """Raises `AssertionError` at the first such operation, while `applies()`."""

    def __init__(self, applies=lambda: True):
        super().__init__()
        self.applies = applies

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if self.applies():
            objection = objection_to(func, args)
            assert not objection, f"{func} {objection}"
        return func(*args, **(kwargs or {}))


def objection_to(func, args):
    name = func.overloadpacket.__name__.rstrip("_")
    if name == "bmm" and args[0].shape[2] == 1:
        return "has an inner dimension of 1, for which torch needs a C compiler on CUDA"
    if name in PRODUCTS and not (args[1].is_floating_point() or args[1].is_complex()):
        return "has no CUDA kernel for integers"
    if is_nondeterministic(name, args):
        return "raises on CUDA under deterministic algorithms"
    return None


def is_nondeterministic(name, args):
    if name in ("median", "nanmedian"):
        return len(args) > 1
    if name == "bincount":
        return len(args) > 1 and args[1] is not None
    if name == "scatter_reduce":
        return args[4] == "prod"
    return name in NONDETERMINISTIC
