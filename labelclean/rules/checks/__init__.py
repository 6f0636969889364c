"""A module for each rule, or close family of rules. Each lists its records in `RULES`."""
