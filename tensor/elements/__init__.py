"""The types that a tensor can hold. `base` has the trait, and each other file a kind of type."""
