"""Reputation, and the accounts whose rows it keeps from affecting other users. docs/methods.md has the formulas."""
