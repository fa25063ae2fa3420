"""Generative pictures from random Fourier features."""

from typing import Literal

Kind = Literal["network", "trees"]
