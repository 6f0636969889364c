"""One function for each command. Together they are the Python API."""
