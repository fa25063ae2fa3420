"""Keeping only what the cameras circle. docs/subject.md describes it."""
