"""One function for each command. With `study`, they are the Python API."""
