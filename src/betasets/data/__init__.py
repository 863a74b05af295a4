"""Tables and labels: column types, validation, encoding, row hashes and splits."""
