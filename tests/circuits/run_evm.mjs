// Compiles a Verifier.sol, deploys its ModelVerifier on EthereumJS's EVM, and calls `verify`.
// Usage: node run_evm.mjs Verifier.sol < CALLS.json, in a folder that has the packages.
// A call is {deployedWith: [...], proof: {...}}. For each, it prints the words returned, or null.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.cwd()}/`);
const [solc, { createEVM }, { groth16 }] = ["solc", "@ethereumjs/evm", "snarkjs"].map(require);

const settings = { outputSelection: { "*": { "*": ["evm.bytecode", "evm.methodIdentifiers"] } } };
const sources = { "Verifier.sol": { content: readFileSync(process.argv[2], "utf8") } };
const compiled = JSON.parse(
  solc.compile(JSON.stringify({ language: "Solidity", sources, settings })),
);
if (compiled.errors) throw new Error(compiled.errors.map((x) => x.formattedMessage).join("\n"));
const { bytecode, methodIdentifiers } = compiled.contracts["Verifier.sol"].ModelVerifier.evm;
const [, selector] = Object.entries(methodIdentifiers).find(([name]) => name.startsWith("verify("));

const encoded = (head, words) =>
  Buffer.from(head + words.map((x) => BigInt(x).toString(16).padStart(64, "0")).join(""), "hex");
const [evm, gasLimit, results] = [await createEVM(), 15_000_000n, []];
for (const { deployedWith, proof } of JSON.parse(readFileSync(0, "utf8"))) {
  const made = await evm.runCall({ data: encoded(bytecode.object, deployedWith), gasLimit });
  if (made.execResult.exceptionError) throw new Error(made.execResult.exceptionError.error);
  const callData = await groth16.exportSolidityCallData(proof, proof.publicSignals);
  const data = encoded(selector, JSON.parse(`[${callData}]`).flat(Infinity));
  const { execResult } = await evm.runCall({ to: made.createdAddress, data, gasLimit });
  const words = Buffer.from(execResult.returnValue).toString("hex").match(/.{64}/g);
  results.push(execResult.exceptionError ? null : words);
}
console.log(JSON.stringify(results));
