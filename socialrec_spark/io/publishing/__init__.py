"""The parts behind `io.output`: leases, resumable stages, run folders and series of runs."""
