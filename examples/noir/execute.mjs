// Runs a Noir project on exported cases, and says of each whether the circuit accepts it.
// Usage: node execute.mjs PROJECT CASE_FOLDER...
// The exit status is 1 if a case does not get the verdict in its expected.json.

import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { Noir } from "@noir-lang/noir_js";
import { compile, createFileManager } from "@noir-lang/noir_wasm";
import { parse } from "smol-toml";

// Noir returns hexadecimal strings, with a minus sign in front of a negative integer.
const integer = (text) => (text.startsWith("-") ? -BigInt(text.slice(1)) : BigInt(text));
const flattened = (values) => [values].flat(Infinity).map(integer).join();

async function outcome(noir, folder, outputs) {
  const inputs = parse(readFileSync(join(folder, "Prover.toml"), "utf8"));
  try {
    const { returnValue } = await noir.execute(inputs);
    // Noir ignores a `return` key in Prover.toml, so the comparison is left to us.
    const isExpected = outputs.length === 0 || flattened(returnValue) === flattened(outputs);
    return isExpected ? ["accept"] : ["reject", "(other outputs)"];
  } catch (error) {
    // Inputs that do not fit the circuit's signature are a fault of the export, not a verdict.
    if (!error.noirCallStack) throw error;
    return ["reject", "(a constraint fails)"];
  }
}

const [project, ...folders] = process.argv.slice(2);
const silent = () => {};
const { program } = await compile(createFileManager(resolve(project)), undefined, silent, silent);
const noir = new Noir(program);
for (const folder of folders) {
  const expected = JSON.parse(readFileSync(join(folder, "expected.json"), "utf8"));
  const found = await outcome(noir, folder, Object.values(expected.outputs));
  console.log(folder, ...found);
  if (found[0] !== expected.verdict) process.exitCode = 1;
}
