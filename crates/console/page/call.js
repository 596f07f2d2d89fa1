// One call in full, with its recording.

import { request } from "./api.js";
import { badge, button, code, dialog, el, facts, fill, sentence, time, words } from "./dom.js";

/** @import {CallRow, Excerpt} from "./api.js" */

/** @param {CallRow} call */
export function outcome({ outcome: end, code: failure, status, tool }) {
  if (failure && (end === "refused" || end === "not_sent")) return badge(words(failure), end === "refused" ? "bad" : "warn");
  if (end === "unknown" || end === "answered") return badge(end === "unknown" ? "no outcome" : end, "plain");
  const said = status === null || failure ? words(end) : `${tool.startsWith("ssh_") ? "exit " : ""}${String(status)}`;
  return badge(said, end === "ok" ? "good" : "warn");
}

/** With the query or the file. @param {CallRow} call */
export const target = ({ target, detail }) => target && [target, detail ?? ""].join(detail?.startsWith("?") ? "" : " ").trimEnd();

/** @param {string} name @param {string[] | undefined} lines */
const block = (name, lines) => (lines?.length ? [el("h3", {}, name), el("pre", {}, lines.join("\n"))] : []);

/** @param {{omitted_bytes?: number, unavailable?: string}} part */
const gaps = ({ omitted_bytes, unavailable }) => [
  !!omitted_bytes && el("p", { className: "dim" }, `${String(omitted_bytes)} more bytes were not recorded.`),
  unavailable && el("p", { className: "problem" }, unavailable),
];

/** @param {string} name @param {Excerpt | null} part */
function excerpt(name, part) {
  if (!part) return [];
  const first = part.command ?? (part.url && `${part.method ?? ""} ${part.url}`);
  const head = [...(first ? [first] : []), ...(part.headers ?? [])];
  const content = part.arguments ?? part.body ?? [];
  return [...block(name, [...head, ...(head.length > 0 && content.length > 0 ? [""] : []), ...content]), ...gaps(part)];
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
    ["Reason", call.reason],
    ["Agent", call.agent],
    ["Target", target(call)],
    ["Tool", call.tool],
    ["Secrets", call.secrets.join(", ")],
    ["Rule", call.rule],
    ["Approved by", call.approved_by],
    ["Repeats", call.repeats],
    ["Call", call.call_id],
    ["Session", call.session_id],
    [`Row ${String(call.seq)}`, code(call.hash)],
    ["Written", call.keyless ? "without the key, as while the vault is locked; anyone who can write the log could have" : "with the key"],
  ]);
  const close = button("Close", () => { box.close(); });
  const box = dialog(call.action ?? call.tool, known, recorded, el("footer", {}, close));
  const ran = call.tool === "ssh_exec" && call.decision === "allowed" && call.executed !== "no";
  if (!call.request && !call.recording_sha256 && !ran) return;
  try {
    const kept = await request("recording", { call_id: call.call_id });
    const parts = kept.command
      ? [...block("Command", [kept.command]), ...block("Input", kept.stdin), ...block("Output", kept.stdout), ...block("Errors", kept.stderr)]
      : [...excerpt("Request", kept.request), ...excerpt("Reply", kept.result)];
    fill(recorded, ...parts, ...gaps(kept));
  } catch (error) {
    fill(recorded, el("p", { className: "problem" }, sentence(error)));
  }
}
