"""Artifacts that the first release wrote, and a call that they all take."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("version1")


def arguments():
    generator = np.random.default_rng(0)
    q, k, v = (generator.standard_normal((rows, 16)).astype("f2") for rows in (5, 37, 37))
    return q, k, v, np.ones(16, "f4")
