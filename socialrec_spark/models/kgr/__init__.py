"""KGR, the kernel-mapping group recommender, and its KMR baselines. docs/kgr.md gives the mathematics."""
