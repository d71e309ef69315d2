"""The `fastdl` command."""
