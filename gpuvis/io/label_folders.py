"""The names of the folders that hold the images of a label."""

import re

NO_LABEL, UNSURE, UNNAMED = "_no label", "_unsure", "_unnamed"
NOT_LABELS = (NO_LABEL, UNSURE, UNNAMED)  # folders that gpuvis makes for images without one
UNSAFE = re.compile(r'^[._]|[\x00-\x1f/\\:*?"<>|%]')  # in a folder's name, on any system


def folder_name(label: str | None) -> str:
    """A name that is valid on every system, and is that of no other label."""
    return UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label) if label else NO_LABEL
