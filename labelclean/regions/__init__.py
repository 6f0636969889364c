"""The search for wrong regions in masks, on arrays. docs/masks.md explains it."""
