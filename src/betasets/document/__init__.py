"""The page, its blocks and its output formats. Nothing here depends on a model or a result."""
