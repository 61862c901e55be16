"""Writers of vectors in the form that each circuit tool reads."""
