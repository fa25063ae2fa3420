"""Generative pictures from random Fourier features."""
