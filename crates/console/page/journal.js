// The journals, newest first, with search.

import { program, request } from "./api.js";
import { keyless, outcome, showCall, target } from "./call.js";
import { attempt, badge, button, code, dialog, el, empty, facts, fill, heading, input, row, table, time, words } from "./dom.js";
import { timeline } from "./timeline.js";

/** @import {CallRow, EventRow, Place, Screen, SessionRow} from "./api.js" */
/** @import {Child} from "./dom.js" */

const TYPING_MS = 250;

/**
 * @template {Place} Row
 * @param {{title: string, columns: string[], cells: (row: Row) => Child[], nothing: Node,
 *   open?: (row: Row) => unknown, above?: (rows: Row[]) => Promise<Node>}} layout
 * @returns {Screen}
 */
function journal({ title, columns, cells, nothing, open, above }) {
  const search = input({ type: "search", placeholder: "Search  /", ariaLabel: `Search ${title}` });
  const body = el("div");
  /** @type {Row[]} */
  let rows = [];
  let [asked, loading, paged, seen, typing] = [0, 0, false, "", 0];

  /** @param {Row} entry */
  const line = (entry) => {
    const element = row([...cells(entry), keyless(entry)]);
    Object.assign(element, { className: open ? "stop opens" : "stop", tabIndex: 0, id: `row-${String(entry.seq)}` });
    element.onclick = () => attempt(() => open?.(entry));
    element.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      element.click();
    };
    return element;
  };
  /** @param {boolean} older */
  const load = async (older) => {
    const [turn, before] = [++asked, older ? rows.at(-1)?.seq : undefined];
    loading++;
    const page = await request("journal", { journal: title.toLowerCase(), search: search.value, before }).finally(() => loading--);
    const all = [...(older ? rows : []), .../** @type {Row[]} */ (page.rows)];
    const picture = all.length > 0 && (await above?.(all));
    if (turn !== asked) return;
    [rows, paged] = [all, older];
    const focused = document.activeElement?.id ?? "";
    fill(
      body,
      page.unreadable > 0 && el("p", { className: "banner" }, `${String(page.unreadable)} rows are damaged or from another vault, and left out.`),
      picture,
      rows.length > 0 ? table([...columns, "Key"], rows.map(line)) : search.value ? empty("Nothing matches", "The search covers every value of every row.") : nothing,
      page.more && el("footer", {}, button("Show older", () => load(true))),
    );
    document.getElementById(focused)?.focus({ preventScroll: true });
  };
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => void attempt(() => load(false)), TYPING_MS);
  };
  search.onkeydown = (event) => { if (event.key === "Escape") search.blur(); };
  return {
    element: el("div", {}, heading(title, search), body),
    // A search, or an older page, stays as it is while new rows come.
    update: (view) => {
      const now = JSON.stringify([view.calls, view.sessions]);
      if (now === seen || loading > 0 || paged || search.value) return;
      seen = now;
      return load(false);
    },
  };
}

const CALL_COLUMNS = ["Time", "Result", "Agent", "Action", "Target", "Rule", "Approved by", "Took"];

/** @param {CallRow} call */
const callCells = (call) => [
  time(call.time),
  outcome(call),
  call.agent,
  el("strong", {}, call.action ?? call.tool),
  call.target && code(target(call) ?? ""),
  call.rule && code(call.rule),
  call.approved_by,
  `${String(call.duration_ms)}\u00a0ms`,
];

export const activity = () =>
  journal({
    title: "Activity",
    columns: CALL_COLUMNS,
    cells: callCells,
    open: showCall,
    above: timeline,
    nothing: empty("No calls yet", "Every call appears here, allowed or refused. Try one with ", code("sp action test NAME PATH"), "."),
  });

export const recordings = () =>
  journal({
    title: "Recordings",
    columns: CALL_COLUMNS,
    cells: callCells,
    open: showCall,
    nothing: empty("No recordings yet", "Each SSH command is recorded with its output. Add a server with ", code("sp action add ssh"), "."),
  });

/** @param {SessionRow} session */
function showSession({ session_id, agent, client, actions, seq, hash }) {
  /** @type {[string, Child][]} */
  const known = [
    ["Session", session_id],
    ["Program", agent.exe],
    ["SHA-256", agent.sha256 && code(agent.sha256)],
    ["Script", agent.script?.path],
    ["Process", agent.pid?.toString()],
    ["Folder", agent.cwd],
    ["Claims", client && `to be ${client.name} ${client.version} (its own word, not the kernel's)`],
    ["May use", actions?.join(", ") ?? "all actions"],
    [`Row ${String(seq)}`, code(hash)],
  ];
  const box = dialog(program(agent), facts(known), el("footer", {}, button("Close", () => { box.close(); })));
}

export const sessions = () =>
  journal({
    title: "Sessions",
    columns: ["Started", "Program", "Folder", "Admitted by", "Ended", "Why"],
    /** @param {SessionRow} session */
    cells: (session) => [
      time(session.started),
      el("strong", {}, program(session.agent)),
      session.agent.cwd && code(session.agent.cwd),
      session.admitted_by ?? "nobody",
      session.ended && time(session.ended),
      session.end_reason ? words(session.end_reason) : badge("running", "good"),
    ],
    open: showSession,
    nothing: empty("No sessions yet", "A session is one run of one agent. It begins with that agent's first call."),
  });

const ALARMING = ["failed_unlock", "quarantine", "accepted_break", "rows_lost", "disk_low"];

export const events = () =>
  journal({
    title: "Events",
    columns: ["Time", "Event", "Details"],
    /** @param {EventRow} event */
    cells: (event) => [
      time(event.time),
      badge(words(event.kind), ALARMING.includes(event.kind) ? "bad" : "plain"),
      Object.entries(event)
        .filter(([name]) => !["time", "kind", "seq", "hash", "keyless"].includes(name))
        .map(([name, value]) => `${words(name)}: ${[value].flat().join(", ")}`)
        .join(" · "),
    ],
    nothing: empty("No events yet", "Unlocks, locks and changes to the vault appear here."),
  });
