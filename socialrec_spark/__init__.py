"""Trust-aware recommendation on Apache Spark."""
