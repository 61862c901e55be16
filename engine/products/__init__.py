"""Exact sums of products on the processor's 16-bit dot products.

`weights` packs the right operand into planes of int16. `planning` cuts the left one into limbs, and
`tiling` has each plane multiplied by each pair of limbs, in the `kernels` of `dense` or
`remainders`. `sources` checks those. A few rows times a matrix that varies are not worth packing,
and are `direct`.
"""
