"""Decision trees: `ensemble` prepares them for a format, and `walk` takes rows down them."""
