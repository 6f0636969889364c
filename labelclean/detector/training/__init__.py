"""Training a detector: its data, batches, loss decay, loop and checkpoints."""
