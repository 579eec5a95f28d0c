"""One file per solver, and the rule that selects among them."""
