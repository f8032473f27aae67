"""Lists a data set's images and labels. `registry.find_source` selects the reader of each format."""
