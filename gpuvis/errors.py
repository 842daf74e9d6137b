"""The errors that gpuvis raises on purpose. Each message is one line that says what to do."""


class GpuvisError(ValueError):
    """Input, a setting or a file that gpuvis cannot work with."""


class ImageError(GpuvisError):
    """One image or its mask cannot be read."""


class NotFittedError(GpuvisError):
    """A stage was used before `fit`."""
