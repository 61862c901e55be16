"""Exact sums of products on the processor's 16-bit dot products.

`weights` packs the right operand into planes of int16. `planning` cuts the left one into limbs, and
`tiling` has each plane multiplied by each pair of limbs, in the `kernels` of `dense` or
`remainders`. `trials` checks those.
"""
