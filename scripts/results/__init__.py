"""Training scenes with presets, and setting the results beside published ones. See docs/benchmarks.md."""
