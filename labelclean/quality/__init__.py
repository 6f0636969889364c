"""Picture quality: a few measures of each image, and the images that stand out by them."""
