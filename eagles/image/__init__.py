"""Pictures as a few kilobytes of 2D Gaussian splats."""
