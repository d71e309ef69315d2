"""The image engine: plans, the sources that they read, and their rendering."""
