"""Reading, cleaning, indexing and splitting the inputs."""
