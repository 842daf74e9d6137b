"""Categorize objects from one example each. The public names are listed in `__init__.pyi`."""

import lazy_loader

# Names load on first use, so that the command line can answer without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
