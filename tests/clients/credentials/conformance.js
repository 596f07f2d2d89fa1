// Runs the MCP conformance suite, also on Node 20. The suite imports Node 22's fs.globSync for a
// command that these tests don't use, so on Node 20 it gets an fs in which that name is undefined.
import fs from "node:fs";
import { register } from "node:module";
import { URL } from "node:url";

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
const suite = new URL("node_modules/@modelcontextprotocol/conformance/dist/index.js", import.meta.url);

if (!fs.globSync) {
  const wider = asModule('export * from "node:fs"; export let globSync;');
  register(
    asModule(`export const resolve = (name, context, next) =>
      next(name === "fs" && context.parentURL === ${JSON.stringify(suite)} ? ${JSON.stringify(wider)} : name);`),
  );
}
await import(suite);
