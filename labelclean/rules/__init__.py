"""The gate's rules, its baseline, and the decisions of a review."""
