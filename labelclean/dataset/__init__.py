"""The table of samples, the formats it is read from, and the pixels behind it."""
