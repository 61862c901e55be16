"""Correctly rounded functions in a circuit.

`choice` picks the cheaper of a whole table, from `tables`, and a table of polynomials. For those,
`smoothness` states what is known of each function, `chebyshev` turns that into series with proved
errors, `pieces` cuts the argument's range into rows, `horner` rounds their coefficients, and
`evaluation` writes the statements. `rewrites` brings other functions to these.
"""
