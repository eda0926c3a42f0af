"""Factorisation and top-N search on packed blocks. Nothing here knows of trust."""
