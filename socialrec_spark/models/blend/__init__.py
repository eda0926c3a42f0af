"""The blend: boosted trees over out-of-fold signals."""
