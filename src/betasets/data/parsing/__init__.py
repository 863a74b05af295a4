"""Parsers and per-file state that the column types share."""
