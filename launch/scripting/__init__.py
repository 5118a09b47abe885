"""`connect`, and the calls of the arm that it returns: a file for each group of them."""
