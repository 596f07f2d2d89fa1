// The calls on screen, drawn over the times at which the vault was open.

import { request } from "./api.js";
import { clock, el, words } from "./dom.js";

/** @import {CallRow, EventRow} from "./api.js" */

/** Whether the vault is open after an event. A daemon starts locked. */
const OPENS = new Map([["unlock", true], ["lock", false], ["start", false], ["stop", false], ["init", false]]);

/** @param {string} tag @param {Record<string, string>} attributes @param {(Node | string)[]} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @param {CallRow[]} calls Newest first. */
export async function timeline(calls) {
  const events = /** @type {EventRow[]} */ ((await request("journal", { journal: "events" })).rows);
  const times = calls.map((call) => Date.parse(call.time));
  const end = Math.max(Date.now(), ...times);
  const start = Math.min(...times) - (end - Math.min(...times)) / 30 - 1;
  const share = (/** @type {number} */ span) => `${((span / (end - start)) * 99.5).toFixed(2)}%`;

  const bands = [];
  let until = end;
  for (const event of events.filter((event) => OPENS.has(event.kind))) {
    const from = Math.max(start, Date.parse(event.time));
    const state = OPENS.get(event.kind) ? "open" : "locked";
    const place = { x: share(from - start), width: share(until - from), y: "34", height: "10", class: state };
    if (from < until) bands.push(shape("rect", place, shape("title", {}, `${state} from ${clock(event.time)}`)));
    until = Math.min(until, from);
  }
  const ticks = calls.map((call) => {
    const place = { x: share(Date.parse(call.time) - start), width: "3", y: call.decision === "allowed" ? "2" : "18", height: "14", rx: "1.5", class: call.decision };
    return shape("rect", place, shape("title", {}, `${clock(call.time)} ${words(call.code ?? call.decision)} ${call.target ?? call.tool}`));
  });
  const legend = ["allowed", "refused", "open", "locked"].map((name) => el("span", { className: `key ${name}` }, name));
  return el(
    "figure",
    { className: "timeline" },
    shape("svg", { height: "46", role: "img", "aria-label": "Calls and locks over time" }, ...bands, ...ticks),
    el("figcaption", {}, el("span", {}, clock(start)), el("span", {}, ...legend), el("span", {}, clock(end))),
  );
}
