"""Where the arithmetic picks a kernel, for scalars and tensors alike."""
