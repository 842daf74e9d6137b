"""Figures. Each module draws the results of one package; `figure` holds what they share."""
