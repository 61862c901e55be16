#!/bin/sh
# Makes a Groth16 proof of a witness, and verifies it. The keys are for tests only: whoever ran
# this set-up could forge proofs.
# Usage: sh prove.sh CIRCUIT.r1cs WITNESS.wtns FOLDER POWER, for a circuit of under 2^POWER constraints
set -eu
r1cs=$1 witness=$2 out=$3 power=$4
mkdir -p "$out"

npx snarkjs powersoftau new bn128 "$power" "$out/start.ptau"
npx snarkjs powersoftau contribute "$out/start.ptau" "$out/mixed.ptau" --name=test -e=test
npx snarkjs powersoftau prepare phase2 "$out/mixed.ptau" "$out/ready.ptau"
npx snarkjs groth16 setup "$r1cs" "$out/ready.ptau" "$out/start.zkey"
npx snarkjs zkey contribute "$out/start.zkey" "$out/circuit.zkey" --name=test -e=test
npx snarkjs zkey export verificationkey "$out/circuit.zkey" "$out/key.json"
npx snarkjs groth16 prove "$out/circuit.zkey" "$witness" "$out/proof.json" "$out/public.json"
npx snarkjs groth16 verify "$out/key.json" "$out/public.json" "$out/proof.json"
