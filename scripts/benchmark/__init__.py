"""Timing eagles stage by stage. docs/benchmarks.md describes it."""
