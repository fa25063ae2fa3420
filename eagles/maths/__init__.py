"""Pure maths, which knows nothing of scenes or files."""
