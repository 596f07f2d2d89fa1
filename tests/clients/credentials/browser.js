#!/usr/bin/env node
// Stands in for the owner's browser: opens a page on loopback and follows redirects, with cookies.
import process from "node:process";
import { URL } from "node:url";

const cookies = new Map();
for (let url = new URL(process.argv[2]); ["127.0.0.1", "localhost"].includes(url.hostname); ) {
  const headers = { cookie: [...cookies.values()].join("; ") };
  const reply = await globalThis.fetch(url, { headers, redirect: "manual" });
  for (const cookie of reply.headers.getSetCookie()) {
    cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
  }
  if (!reply.headers.has("location")) break;
  url = new URL(reply.headers.get("location"), url);
}
