"""What Orion 0.2.5 computes on the Cairo VM, bit for bit, and where it panics."""
