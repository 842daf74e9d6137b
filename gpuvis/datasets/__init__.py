"""Labelled images: synthetic demo pictures, folders, COCO files and ETH-80."""

import lazy_loader

# ETH80 needs torchvision, which takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
