"""Optional measurements of a finished final run, selected by the `diagnostics` setting."""
