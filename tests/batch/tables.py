import csv
import json
from pathlib import Path


def read(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if ".csv" in str(path) else map(json.loads, file))


def labels(path):
    return sorted((row["path"], row["label"] or None) for row in read(path))


def interrupt_after(count):
    def progress(done, total):
        if done >= count:
            raise KeyboardInterrupt

    return progress
