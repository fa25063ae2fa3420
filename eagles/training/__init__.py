"""Fitting Gaussians to photos: recipes, the loop, density control and checkpoints."""
