"""Training a large place in blocks, which docs/large-places.md describes."""
