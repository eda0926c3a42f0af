"""Similar users, and the ratings that users borrow from each other."""
