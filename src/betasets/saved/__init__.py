"""The saved-model format, which docs/saved-models.md describes."""
