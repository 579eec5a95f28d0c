"""One group's optimisation problem, its solvers and its certificate. Independent of log data."""
