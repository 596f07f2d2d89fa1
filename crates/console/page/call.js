// One call in full, with its recording.

import { request } from "./api.js";
import { badge, button, code, dialog, el, facts, fill, sentence, time, words } from "./dom.js";

/** @import {CallRow} from "./api.js" */

/** @param {CallRow} call */
export function outcome({ decision, code: failure, status, executed, tool }) {
  if (failure) return badge(words(failure), decision === "refused" ? "bad" : "warn");
  if (executed === "unknown") return badge("no outcome", "plain");
  const failed = status !== null && (tool === "ssh_exec" ? status !== 0 : status >= 400);
  return badge(status === null ? "ok" : `${tool === "ssh_exec" ? "exit " : ""}${String(status)}`, failed ? "warn" : "good");
}

/** The mark on a row that anyone who can write the log could have written. @param {{keyless: boolean}} row */
export const keyless = (row) => row.keyless && badge("keyless", "warn");

/** @param {CallRow} call */
export async function showCall(call) {
  const recorded = el("div");
  const known = facts([
    ["Time", time(call.time)],
    ["Result", outcome(call)],
    ["Executed", call.executed],
    ["Target", call.target],
    ["Tool", call.tool],
    ["Secrets", call.secrets.join(", ")],
    ["Approved by", call.approved_by],
    ["Repeats", call.repeats],
    ["Call", call.call_id],
    ["Session", call.session_id],
    [`Row ${String(call.seq)}`, code(call.hash)],
    ["Written", call.keyless ? "without the key, as while the vault is locked; anyone who can write the log could have" : "with the key"],
  ]);
  const close = button("Close", () => { box.close(); });
  const box = dialog(call.action ?? call.tool, known, recorded, el("footer", {}, close));
  if (call.tool !== "ssh_exec" || call.decision !== "allowed" || (call.executed === "no" && !call.recording_sha256)) return;
  try {
    const { command, stdin, stdout, stderr, omitted_bytes } = await request("recording", { call_id: call.call_id });
    const streams = Object.entries({ Command: [command], Input: stdin, Output: stdout, Errors: stderr });
    fill(
      recorded,
      ...streams.filter(([, lines]) => lines.length > 0).flatMap(([name, lines]) => [el("h3", {}, name), el("pre", {}, lines.join("\n"))]),
      omitted_bytes > 0 && el("p", { className: "dim" }, `${String(omitted_bytes)} more bytes were not recorded.`),
    );
  } catch (error) {
    fill(recorded, el("p", { className: "problem" }, sentence(error)));
  }
}
