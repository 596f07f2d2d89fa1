// An agent on the official TypeScript MCP SDK, steered by crates/sealpoint/tests/it/sdk.rs.
//
// Usage: node client.js v1|legacy|auto SERVER...
// It prints the protocol revision and the tools that it found. Then it makes the tool call on each
// line of its input, and prints the result as the SDK returned it.

import { createInterface } from "node:readline";

interface Call {
  name: string;
  arguments: Record<string, unknown>;
}

interface Connected {
  revision: string | undefined;
  client: {
    listTools(): Promise<{ tools: { name: string }[] }>;
    callTool(call: Call): Promise<unknown>;
    close(): Promise<void>;
  };
}

const identity = { name: "typescript-sdk", version: "1" };

async function connectV1(command: string, args: string[]): Promise<Connected> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const client = new Client(identity);
  let revision;
  // This generation tells only its transport what was agreed.
  const transport = Object.assign(new StdioClientTransport({ command, args }), {
    setProtocolVersion: (agreed: string) => (revision = agreed),
  });
  await client.connect(transport);
  return { client, revision };
}

async function connect(mode: "legacy" | "auto", command: string, args: string[]): Promise<Connected> {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(identity, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport({ command, args }));
  return { client, revision: client.getNegotiatedProtocolVersion() };
}

const [mode, command, ...args] = process.argv.slice(2);
if (command === undefined || (mode !== "v1" && mode !== "legacy" && mode !== "auto")) {
  throw new Error("usage: client.js v1|legacy|auto SERVER...");
}
const { client, revision } = await (mode === "v1"
  ? connectV1(command, args)
  : connect(mode, command, args));
const { tools } = await client.listTools();
console.log(JSON.stringify({ id: "ready", revision, tools: tools.map((tool) => tool.name) }));

for await (const line of createInterface({ input: process.stdin })) {
  const { id, params } = JSON.parse(line) as { id: number; params: Call };
  console.log(JSON.stringify({ id, result: await client.callTool(params) }));
}
await client.close();
