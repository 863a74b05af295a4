"""Types and functions that every layer shares. The only third-party import is numpy."""
