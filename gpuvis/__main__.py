"""`python -m gpuvis` is the `gpuvis` command."""

from gpuvis.cli import main

main()
