"""Finding and decoding files, model files and result tables."""
