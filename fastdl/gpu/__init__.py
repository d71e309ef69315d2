"""Batches on a device: copies on a side stream, GPU decoders, and the CUDA renderer. Imported on first use."""
