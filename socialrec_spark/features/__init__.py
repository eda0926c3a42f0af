"""The training set, and what is derived from it: the graph, neighbours, pseudo-ratings and plain factors."""
