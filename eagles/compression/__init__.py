"""Turning another trainer's Gaussians into an .eagles file, in the training loop."""
