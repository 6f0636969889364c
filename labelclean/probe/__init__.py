"""Evidence about samples: embeddings and their cache, and what users supply."""
