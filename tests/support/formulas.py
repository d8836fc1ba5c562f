"""Parts of the method, as docs/method.md words them."""

import numpy as np


def pace(round_, rounds):
    """The cosine schedule's factor."""
    return (1 + np.cos(np.pi * (round_ - 1) / rounds)) / 2


def whitened(matrix):
    u, s, v = np.linalg.svd(matrix, full_matrices=False)
    flat = np.minimum(s / (1e-3 * s[0]), 1)
    return u * flat @ v * np.linalg.norm(s) / np.linalg.norm(flat)


def census_whitening(examples):
    return np.log10(np.clip(examples / 2500, 1, 10))


def census_decay(examples, loss, worst_loss):
    """The factor of --weight-decay."""
    scarcity = (1000 / max(examples, 600)) ** 0.75
    return scarcity * loss / np.log(2) / max(worst_loss / 0.5, 1) ** 2
