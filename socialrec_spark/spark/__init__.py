"""Starting a session, its JARs, and every private Spark call."""
