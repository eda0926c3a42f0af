"""The trust graph, and PageRank on it."""
