"""Checks the CUDA path on a real GPU, and packs what that needs for a machine with no network."""
