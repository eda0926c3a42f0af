"""Recommendation lists: signals of what a user would pick, and learnt weights that combine them."""
