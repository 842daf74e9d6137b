"""Labelled images: synthetic demo pictures, folders and ETH-80."""

from gpuvis.datasets.demo import DEMO_CATEGORIES, demo_picture, demo_pictures, save_pictures

__all__ = ["DEMO_CATEGORIES", "demo_picture", "demo_pictures", "save_pictures"]
