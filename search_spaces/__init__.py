"""Studies as YAML, and their schema."""
