"""Segmentation masks: an image for each image, whose pixels name classes."""
