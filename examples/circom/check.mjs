// Has snarkjs make and check the witness of each exported case, and says whether it is accepted.
// Usage: node check.mjs CIRCUIT.r1cs CIRCUIT.wasm CASE_FOLDER...
// The exit status is 1 if a case does not get the verdict in its expected.json.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { wtns } from "snarkjs";

const [r1cs, wasm, ...folders] = process.argv.slice(2);
const silent = { info() {}, warn() {} };
console.error = () => {}; // the generator prints each failed assert before it throws

async function outcome(folder, outputs) {
  const inputs = JSON.parse(readFileSync(join(folder, "input.json"), "utf8"));
  const witness = { type: "mem" };
  try {
    await wtns.calculate(inputs, wasm, witness);
  } catch (error) {
    // Inputs that do not fit the circuit's signature are a fault of the export, not a verdict.
    if (!error.message.includes("Assert Failed")) throw error;
    return ["reject", "(the generator's assert fails)"];
  }
  if (!(await wtns.check(r1cs, witness, silent))) return ["reject", "(a constraint fails)"];
  // A witness begins with the constant 1 and the circuit's outputs.
  const values = await wtns.exportJson(witness);
  const isExpected = outputs.every((output, i) => BigInt(output) === values[i + 1]);
  return isExpected ? ["accept"] : ["reject", "(other outputs)"];
}

let status = 0;
for (const folder of folders) {
  const expected = JSON.parse(readFileSync(join(folder, "expected.json"), "utf8"));
  const found = await outcome(folder, Object.values(expected.outputs).flat(Infinity));
  console.log(folder, ...found);
  if (found[0] !== expected.verdict) status = 1;
}
process.exit(status); // snarkjs leaves worker threads running
