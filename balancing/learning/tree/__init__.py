"""`PolicyTree`: scores, candidate splits, the search, and the fitted rules."""
