"""Exact sums of products on the processor's integer dot products.

`instruction_sets` describes those. `weights` packs the right operand into planes, or `codes` keeps
it in fewer bits. `planning` cuts the left one into limbs, and `tiling` has each plane multiplied by
a few limbs at a time, in the `kernels` of `dense` or `remainders`. `sources` checks those. A few
rows times a matrix that varies are not worth packing, and are `direct`.
"""
