// The frame around the screens: navigation, keys, the theme, and the loop that keeps them current.

import { request, signIns, signOut } from "./api.js";
import { cards } from "./cards.js";
import { attempt, button, dialog, el, facts, fill } from "./dom.js";
import { activity, events, recordings, sessions } from "./journal.js";
import { security } from "./security.js";
import { awaitSignIn, stateBadge } from "./sign-in.js";
import { vault } from "./vault.js";

/** @import {Screen, View} from "./api.js" */

const REFRESH_MS = 500;

/** @type {[string, () => Screen][]} */
const SCREENS = [
  ["Cards", cards],
  ["Activity", activity],
  ["Sessions", sessions],
  ["Events", events],
  ["Recordings", recordings],
  ["Vault", vault],
  ["Security", security],
];

function showKeys() {
  /** @type {[string, string][]} */
  const keys = [
    ["1 to 7", "Go to a screen"],
    ["j, k", "Next or previous card or row"],
    ["y, n", "Approve or deny the card in focus"],
    ["Enter", "Open the row in focus"],
    ["/", "Search"],
    ["l", "Lock the vault"],
  ];
  const box = dialog("Keys", facts(keys), el("footer", {}, button("Close", () => { box.close(); })));
}

function switchTheme() {
  const root = document.documentElement;
  const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** Moves the focus among the screen's cards or rows. @param {number} by */
function step(by) {
  const stops = [...document.querySelectorAll("main .stop")].filter((stop) => stop instanceof HTMLElement);
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[at < 0 ? 0 : at + by]?.focus();
}

/** Runs the console until its sign-in ends. */
async function run() {
  const over = new AbortController();
  const { signal } = over;
  signIns.addEventListener("ended", () => { over.abort(); }, { signal });
  const lock = () => request("lock").then(() => request("view"));
  const [main, state, count, warning] = [el("main"), el("span"), el("span", { className: "count" }), el("div")];
  const links = SCREENS.map(([name], at) => el("a", { href: `#${name.toLowerCase()}` }, name, at === 0 && count));
  const lockButton = button("Lock", lock, "danger");
  const title = el("h1", {}, el("img", { src: "/icon.svg", alt: "" }), "Sealpoint", state);
  const tools = [button("Keys", showKeys, "quiet"), button("Theme", switchTheme, "quiet"), button("Sign out", signOut, "quiet")];
  fill(document.body, el("header", {}, title, el("nav", {}, ...links), el("div", { className: "tools" }, ...tools, lockButton)), warning, main);

  /** @type {Screen} */
  let screen;
  /** @type {View | undefined} */
  let latest;
  const go = () => {
    const at = Math.max(0, links.findIndex((link) => link.hash === location.hash));
    links.forEach((link, index) => (link.ariaCurrent = index === at ? "page" : null));
    screen = (SCREENS[at]?.[1] ?? cards)();
    fill(main, screen.element);
    void attempt(() => latest && screen.update?.(latest));
  };
  /** @type {Record<string, (() => unknown) | undefined>} */
  const keys = {
    j: () => { step(1); },
    k: () => { step(-1); },
    l: lock,
    "?": showKeys,
    "/": () => main.querySelector("input")?.focus(),
    ...Object.fromEntries(links.map((link, at) => [at + 1, () => { link.click(); }])),
  };
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const act = keys[event.key];
    if (act) event.preventDefault();
    if (act) void attempt(act);
    else if (!event.repeat) screen.key?.(event.key);
  };
  addEventListener("hashchange", go, { signal });
  addEventListener("keydown", press, { signal });
  go();

  void attempt(async () => {
    const { fault } = await request("chain");
    if (fault) fill(warning, el("p", { className: "banner", role: "alert" }, `The audit log fails verification, so rows may be missing or false: ${fault.reason}.`));
  });
  while (!signal.aborted) {
    await attempt(async () => {
      const view = (latest = await request("view"));
      const waiting = view.cards.length > 0 ? String(view.cards.length) : "";
      fill(state, stateBadge(view.state));
      fill(count, waiting);
      lockButton.hidden = view.state !== "open";
      document.title = waiting ? `(${waiting}) Sealpoint` : "Sealpoint";
      void attempt(() => screen.update?.(view));
    });
    await new Promise((wake) => setTimeout(wake, REFRESH_MS));
  }
}

const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
for (let notice = ""; ; notice = "You are signed out.") {
  await awaitSignIn(notice);
  await run();
}
