"""The public functions. Each prepares the data, and runs the later stages in `stages`."""
