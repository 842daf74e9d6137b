"""Learning from rows of numbers, for one problem or a batch of them: k-means, PCA and FastICA."""

from gpuvis.learn.clustering import Clustering, KMeans, kmeans
from gpuvis.learn.ica import FastICA, Unmixing, fast_ica
from gpuvis.learn.neighbours import nearest
from gpuvis.learn.principal import PCA, PrincipalAxes, pca

__all__ = [
    "PCA",
    "Clustering",
    "FastICA",
    "KMeans",
    "PrincipalAxes",
    "Unmixing",
    "fast_ica",
    "kmeans",
    "nearest",
    "pca",
]
