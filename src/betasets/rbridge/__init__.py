"""The only code that imports rpy2. R runs in worker processes, never in the caller's."""
