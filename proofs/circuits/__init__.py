"""Writes a circuit that computes a model's bits.

`simplification` rewrites the model's program into few kinds of step, and `to_netlist` turns each
into `statements` over the `gadgets`, with widths from the proved ranges. `functions` does that for
Exp and the like, by their `costs`, and `synthesis` runs it all. `languages` spells the statements,
`advice` finds formats after a refusal, and `writing` is the whole way from a session to files.

A `disclosure` says what is public. By it, `selection` and `winners` leave out what no output needs,
`hidden_weights` makes weights into inputs, and `commitments` adds hashes by `poseidon`, whose
secrets are `openings`. `describing` makes the `description` that provers and verifiers read.
"""
