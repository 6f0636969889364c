"""Running trained detectors on scenes, and measuring what they find."""
