// The benchmark's peer: the least that an MCP server with a token can be. No vault, no rules, no log.
//
// usage: TOKEN=… peer.js BASE

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const base = process.argv[2] ?? "";
const headers = { authorization: `Bearer ${process.env.TOKEN ?? ""}`, "content-type": "application/json" };

const server = new McpServer({ name: "peer", version: "1" });
const inputSchema = { path: z.string(), body: z.record(z.string(), z.unknown()).optional() };
server.registerTool("http_request", { inputSchema }, async ({ path, body }) => {
  const reply = await fetch(base + path, { method: "POST", headers, body: JSON.stringify(body) });
  return { content: [{ type: "text", text: `${String(reply.status)}\n${await reply.text()}` }] };
});
await server.connect(new StdioServerTransport());
