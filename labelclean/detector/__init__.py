"""Oriented detectors: their parts, training, tiled inference and evaluation."""
