"""The parts of a detector's network."""
