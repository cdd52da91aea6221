"""What is done with an output folder: load, verify, profile and evaluate."""
