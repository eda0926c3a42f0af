"""Suggestions other than lists of items for people: similar items, and people to trust."""
