"""Similar users and items, and the pseudo-ratings that neighbours and trustees give."""
