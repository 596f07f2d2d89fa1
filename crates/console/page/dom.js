// Builds the page from elements and text. Nothing here parses markup, so no string can become any.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return parent;
}

/** @param {string} text */
export const code = (text) => el("code", {}, text);

/** @param {string} text @param {"good" | "bad" | "warn" | "plain"} tone */
export const badge = (text, tone) => el("span", { className: `badge ${tone}` }, text);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) =>
  el("div", { className: "empty" }, el("strong", {}, title), el("p", {}, ...advice));

/** @param {string} title @param {Child[]} tools */
export const heading = (title, ...tools) => el("div", { className: "heading" }, el("h2", {}, title), ...tools);

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return el("dl", {}, ...known.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

/** @param {Child[]} cells */
export const row = (cells) => el("tr", {}, ...cells.map((cell) => el("td", {}, cell)));

/** @param {string[]} names @param {HTMLTableRowElement[]} rows */
export function table(names, rows) {
  const head = el("tr", {}, ...names.map((name) => el("th", { scope: "col" }, name)));
  return el("div", { className: "sheet" }, el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows)));
}

/** A time as the owner's clock shows it, with the date unless that is today. @param {string | number} when */
export function clock(when) {
  const date = new Date(when);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString(undefined, { dateStyle: "medium" })} `;
  return day + date.toLocaleTimeString(undefined, { hourCycle: "h23" });
}

/** @param {string} when */
export const time = (when) => el("time", { dateTime: when, title: when }, clock(when));

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/** @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

/** A short message that goes by itself. @param {string} text @param {"good" | "bad"} tone */
export function toast(text, tone = "good") {
  document.querySelector(".toast")?.remove();
  const note = el("div", { className: `toast ${tone}`, role: tone === "bad" ? "alert" : "status" }, text);
  document.body.append(note);
  setTimeout(() => { note.remove(); }, tone === "bad" ? 8000 : 3000);
}

/** Tells that something was stored. @param {string} done @param {{warning: string | null}} answer */
export function stored(done, { warning }) {
  if (warning) toast(`${done} ${warning}.`, "bad");
  else toast(done);
}

/** Runs `work`, and shows why if it fails. @param {() => unknown} work */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Error && error.name === "SignedOut")) toast(sentence(error), "bad");
  }
}

/** @param {string} label @param {() => unknown} press @param {string} className */
export const button = (label, press, className = "") =>
  el("button", { type: "button", className, onclick: () => attempt(press) }, label);

/** @param {string} label @param {HTMLElement} input @param {string} [hint] */
export const field = (label, input, hint) =>
  el("label", { className: "field" }, el("span", {}, label), input, hint && el("small", {}, hint));

/** @param {Partial<HTMLInputElement>} properties */
export const input = (properties = {}) => el("input", { autocomplete: "off", spellcheck: false, ...properties });

/**
 * A form that shows its own failure, and can't be sent twice at once.
 * @param {() => Promise<unknown>} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const problem = el("p", { className: "problem", role: "alert" });
  const element = el("form", {}, ...children, problem);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.textContent = "";
    await submit().catch((/** @type {unknown} */ error) => (problem.textContent = sentence(error)));
    element.ariaBusy = null;
    problem.scrollIntoView({ block: "nearest" });
  };
  return element;
}

/** @param {string} title @param {Child[]} children */
export function dialog(title, ...children) {
  const box = el("dialog", { ariaLabel: title, onclose: () => { box.remove(); } }, el("h2", {}, title), ...children);
  document.body.append(box);
  box.showModal();
  return box;
}

/**
 * A form in a dialog, which closes once `submit` has worked.
 * @param {string} title
 * @param {string} verb
 * @param {() => Promise<unknown>} submit
 * @param {Child[]} children
 */
export function ask(title, verb, submit, ...children) {
  const close = () => { box.close(); };
  const tone = verb === "Remove" ? "danger" : "primary";
  const buttons = [button("Cancel", close), el("button", { className: tone }, verb)];
  const box = dialog(title, form(() => submit().then(close), ...children, el("footer", {}, ...buttons)));
  return box;
}
