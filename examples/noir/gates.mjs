// Prints the UltraHonk gates of each Noir project. Counting needs no reference string.
// Usage: node gates.mjs PROJECT...

import { resolve } from "node:path";
import { gunzipSync } from "node:zlib";
import { BackendType, Barretenberg } from "@aztec/bb.js";
import { compile, createFileManager } from "@noir-lang/noir_wasm";

const silent = () => {};
const backend = await Barretenberg.new({ backend: BackendType.Wasm, threads: 1, skipSrsInit: true });
for (const project of process.argv.slice(2)) {
  const { program } = await compile(createFileManager(resolve(project)), undefined, silent, silent);
  const bytecode = gunzipSync(Buffer.from(program.bytecode, "base64"));
  const [gates] = await backend.acirGetCircuitSizes(bytecode, false, false);
  console.log(project, gates);
}
await backend.destroy();
