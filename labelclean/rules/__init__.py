"""The rules and their problems, and what settles them: decisions, baselines and the gate."""
