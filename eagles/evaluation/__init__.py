"""Scoring scenes, and the tables and pictures that show the scores."""
