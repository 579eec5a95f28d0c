"""The public functions. Read `stages.run_stages` first: it is the whole data flow."""
