"""Photos of a place to a small 3D Gaussian splat scene."""
