"""Models on disk: JSON and Parquet, never a pickle. docs/outputs.md describes the format."""
