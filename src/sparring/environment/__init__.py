"""From a source to an environment: its tree, its dependencies, its reliable tests, and ways to run them."""
