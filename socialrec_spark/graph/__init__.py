"""PageRank influence and trust groups."""
