"""The data that the rest passes around: cameras, Gaussians, their latents and captured scenes."""
