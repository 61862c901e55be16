// Runs the tests of the Cairo source on standard input. Usage: node run_cairo.mjs NODE_MODULES

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const folder = join(process.argv[2], "wasm-cairo");
const { initSync, runTests } = await import(pathToFileURL(join(folder, "wasm-cairo.js")));
initSync({ module: readFileSync(join(folder, "wasm-cairo_bg.wasm")) });
const allowWarnings = true;
const source = readFileSync(0, "utf8");
console.log(runTests(source, allowWarnings, "", false, false, false, "", false, false));
