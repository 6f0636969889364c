"""The steps from a dataset to its cleaned manifest, with their summaries and saved runs."""
