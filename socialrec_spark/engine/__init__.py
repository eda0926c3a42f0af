"""NumPy arrays spread over a cluster, and the ways to move them."""
