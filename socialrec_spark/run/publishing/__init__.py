"""The parts behind `run.output`: claims, resumable stages, run folders and series of runs."""
