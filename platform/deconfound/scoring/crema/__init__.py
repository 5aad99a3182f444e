"""CREMA: BLIP-2 with queries and adapters for each modality, as a scorer."""
