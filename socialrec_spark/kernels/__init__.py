"""Compiled array code. Nothing here knows of Spark."""
