"""The back end for a model behind an OpenAI-compatible server."""
