"""What a vector folder holds for circuit tools: each node's widths, and each target's files."""
