"""Oriented boxes as tensors: coding, flipping, overlap and matching."""
