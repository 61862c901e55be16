"""From a Circom circuit to a Groth16 proof, by way of circom and snarkjs.

`keys` sets a circuit up with the file of a `ceremony`, and `solidity` writes its contract.
`inputs` rounds a prover's inputs and commits to them, and `groth16` proves and verifies. `tools`
runs the two programs.
"""
