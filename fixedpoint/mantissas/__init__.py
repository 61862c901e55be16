"""From exact values into a format, and back.

`conversion` rounds users' numbers, and `deferred` puts that off for large weights; `fitting` rounds
results and checks their range; `infinities` finds what is not finite; `rounded_products` rounds
term by term.
"""
