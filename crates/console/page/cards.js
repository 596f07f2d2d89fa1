// The cards that wait, and the sessions that run.

import { program, request, touch } from "./api.js";
import { badge, button, code, el, empty, facts, field, fill, heading, input, row, stored, table, time, toast } from "./dom.js";

/** @import {Card, Screen, Session, View} from "./api.js" */

/** A yes counts only once a card has stood still for this long, so that it can't slide under a click. */
const READING_MS = 700;
const GRANT = "15m";
const KINDS = { session: "New session", call: "Confirm a call", credential: "Credential wanted" };

/** @returns {Screen} */
export function cards() {
  const [list, idle, running] = [el("div", { className: "cards" }), el("div"), el("div")];
  /** @type {Map<string, ReturnType<typeof present>>} */
  const shown = new Map();
  let [sessions, ids, busy] = ["", "", false];

  /** @param {View} view */
  const update = async (view) => {
    if (sessions !== JSON.stringify(view.sessions)) fill(running, sessionTable(view.sessions), ...grantTable(view.sessions));
    sessions = JSON.stringify(view.sessions);
    const gone = [...shown].filter(([id]) => !view.cards.includes(id));
    for (const [id, card] of gone) {
      card.element.remove();
      shown.delete(id);
    }
    for (const card of shown.values()) card.tick(gone.length > 0);
    if (view.cards.length > 0) fill(idle);
    else if (!idle.hasChildNodes()) fill(idle, nothingWaits(view));
    if (busy) return;
    busy = true;
    const changed = ids !== view.cards.join();
    ids = view.cards.join();
    for (const card of shown.values()) await card.follow(changed);
    for (const id of view.cards.filter((id) => !shown.has(id))) {
      const card = await request("card", { id }).then(present, () => null);
      if (card) list.append(card.element);
      if (card) shown.set(id, card);
    }
    busy = false;
  };
  /** @param {string} key */
  const key = (key) => {
    const focused = [...shown.values()].find((card) => card.element.contains(document.activeElement));
    if (key === "y") focused?.yes.click();
    if (key === "n") focused?.no.click();
  };
  return { element: el("div", {}, heading("Cards"), idle, list, heading("Running sessions"), running), update, key };
}

/** @param {View} view */
function nothingWaits({ state, reason }) {
  if (reason) return empty("In quarantine", `${reason}. Put the right vault or audit folder back, or run `, code("sp audit accept"), ".");
  if (state !== "open") return empty("The vault is locked", "Every call is refused, and none is kept. Open it with ", code("sp up"), ".");
  return empty("Nothing waits for you", "A card appears here when a new agent calls, or when a call matches a confirm rule.");
}

/** @param {Card} card */
function present(card) {
  const { id, kind } = card;
  const ends = performance.now() + card.left_ms;
  const left = el("span", { className: "left" });
  const bar = el("progress", { max: card.left_ms, ariaLabel: "Time left" });
  const value = kind === "credential" ? input({ type: "password" }) : null;
  /** @param {string} [grant] @param {boolean} [similar] */
  const approve = async (grant, similar) => {
    const answer = card.needs_passkey ? await touch(await request("touch", { id })) : undefined;
    stored("Approved.", await request("approve", { id, grant, similar, touch: answer, value: value?.value }));
  };
  const yes = button(card.needs_passkey ? "Approve with passkey" : "Approve", approve, "primary");
  const no = button("Deny", () => request("deny", { id }).then(() => { toast("Denied."); }));
  const longer = card.grantable ? [button(`Approve this rule for ${GRANT}`, () => approve(GRANT))] : [];
  if (card.similar) longer.unshift(button(`Approve all similar for ${GRANT}`, () => approve(GRANT, true)));
  const listed = (/** @type {Card} */ { facts: all }) => facts(all.filter(([name]) => name !== "Needs"));
  const summary = el("h3", {}, card.summary);
  let known = listed(card);
  /** Keeps the count of waiting calls current. @param {boolean} changed Whether other cards came or went. */
  const follow = async (changed) => {
    if (kind !== "session" && !(changed && card.similar)) return;
    const now = await request("card", { id }).catch(() => null);
    if (!now) return;
    const next = listed(now);
    if (next.textContent === known.textContent) return;
    known.replaceWith(next);
    known = next;
    tick(summary.textContent !== now.summary);
    summary.textContent = now.summary;
  };
  let arming = 0;
  /** @param {boolean} moved */
  const tick = (moved) => {
    bar.value = Math.max(0, ends - performance.now());
    left.textContent = `${String(Math.ceil(bar.value / 1000))} s left`;
    if (!moved) return;
    const allow = (/** @type {boolean} */ on) => { for (const each of [yes, ...longer]) each.disabled = !on; };
    allow(false);
    clearTimeout(arming);
    arming = setTimeout(() => { allow(true); }, READING_MS);
  };
  tick(true);
  const element = el(
    "article",
    { className: "card stop", tabIndex: 0, ariaLabel: KINDS[kind] },
    bar,
    el("div", { className: "heading" }, badge(KINDS[kind], "warn"), left),
    summary,
    known,
    card.lines.length > 0 && el("pre", {}, card.lines.join("\n")),
    value && field("The secret's value", value, "It goes into the vault. The agent never sees it."),
    el("footer", {}, yes, ...longer, no),
  );
  return { element, yes, no, tick, follow };
}

/** @param {Session[]} sessions */
function sessionTable(sessions) {
  if (sessions.length === 0) {
    return empty("No agent is at work", "Connect one with ", code("sp setup claude-code"), ", or start a tool under ", code("sp run"), ".");
  }
  const rows = sessions.map((session) => {
    const revoke = () => request("revoke", { id: session.session_id }).then(() => { toast("Revoked."); });
    return row([
      time(session.started),
      el("strong", { title: session.agent.exe ?? "" }, program(session.agent)),
      session.agent.cwd && code(session.agent.cwd),
      badge(session.state ?? "", session.state === "admitted" ? "good" : "warn"),
      session.actions?.join(", ") ?? "all actions",
      button("Revoke", revoke, "quiet"),
    ]);
  });
  return table(["Since", "Program", "Folder", "State", "May use", ""], rows);
}

/** @param {Session[]} sessions */
function grantTable(sessions) {
  const rows = sessions.flatMap((session) =>
    (session.grants ?? []).map(({ id, action, rules, only, until }) => {
      const end = () => request("end-grant", { id }).then(() => { toast("Ended."); });
      const who = el("span", {}, el("strong", {}, program(session.agent)), " ", code(session.session_id));
      return row([who, action, code(only ?? rules.join(", ")), time(until), button("End grant", end, "quiet")]);
    }),
  );
  return rows.length === 0 ? [] : [heading("Grants"), table(["Session", "Action", "Covers", "Until", ""], rows)];
}
