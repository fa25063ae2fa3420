"""A small ray-traced scene to train on when there are no photos at hand."""

from eagles.demo.writing import write_demo

__all__ = ["write_demo"]
