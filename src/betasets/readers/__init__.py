"""From a file's bytes to named columns of cells. No column gets a type here."""
