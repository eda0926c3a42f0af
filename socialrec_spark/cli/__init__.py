"""The command line: options, help and logs."""
