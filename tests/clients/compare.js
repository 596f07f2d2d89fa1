// An agent on the official TypeScript MCP SDK that offers its folder as a root, steered by
// crates/sealpoint/tests/it/setup/published.rs.
//
// Its argument is a JSON list of {command, args, env, calls}. For each it prints one line with the
// server's tools and the result of each call. A call is [name, arguments], and with a third item it is
// repeated until its result has that text.
import process from "node:process";
import { pathToFileURL } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

for (const { command, args, env, calls } of JSON.parse(process.argv[2])) {
  const client = new Client({ name: "compare", version: "1" }, { capabilities: { roots: {} } });
  const roots = [{ uri: pathToFileURL(process.cwd()).href, name: "project" }];
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots }));
  await client.connect(new StdioClientTransport({ command, args, env: { ...process.env, ...env } }));
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, given, awaited] of calls) {
    const failure = (error) => ({ thrown: error.message });
    const call = () => client.callTool({ name, arguments: given }).catch(failure);
    let result = await call();
    for (let left = 200; awaited && left > 0 && !JSON.stringify(result).includes(awaited); left--) {
      result = await call();
    }
    results.push(result);
  }
  process.stdout.write(`${JSON.stringify({ tools, results })}\n`);
  await client.close();
}
