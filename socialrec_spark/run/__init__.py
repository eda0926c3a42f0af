"""The batch jobs: command line, session, publishing and report."""
