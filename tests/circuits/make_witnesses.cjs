// Writes OUT/case_ID.wtns for each exported case that a circuit's generator accepts.
// Usage: node make_witnesses.cjs CIRCUIT_js/CIRCUIT.wasm TARGET_FOLDER OUT

const { readFileSync, readdirSync, writeFileSync } = require("node:fs");
const { dirname, join } = require("node:path");

const [wasm, target, out] = process.argv.slice(2);
const build = require(join(dirname(wasm), "witness_calculator.js"));

async function main() {
  const calculator = await build(readFileSync(wasm));
  for (const name of readdirSync(target).filter((name) => name.startsWith("case_"))) {
    const inputs = JSON.parse(readFileSync(join(target, name, "input.json"), "utf8"));
    try {
      writeFileSync(join(out, `${name}.wtns`), await calculator.calculateWTNSBin(inputs));
    } catch (error) {
      if (!error.message.includes("Assert Failed")) throw error;
    }
  }
}

main();
