"""From exact values into a format, and back.

`outside_values` admits users' numbers and `conversion` rounds them; `fitting` rounds results and
checks their range; `infinities` finds what is not finite; `rounded_products` rounds term by term.
"""
