"""The tables of images and annotations, image decoding, and box geometry."""
