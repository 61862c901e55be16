"""Exact sums of products of integers: `matmul` on BLAS, and `convolution` through it."""
