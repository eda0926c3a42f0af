"""File systems, and publishing a run on them."""
