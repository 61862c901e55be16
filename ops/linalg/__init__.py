"""Matrix products, Einsum and determinants."""
