"""Programs that are run from a shell."""
