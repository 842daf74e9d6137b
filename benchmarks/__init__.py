"""gpuvis beside its fastest peers. Run `python -m benchmarks --help` in the repository."""
