// Actions and secrets, and the forms that add and remove them.

import { request, touch } from "./api.js";
import { ask, attempt, badge, button, code, el, empty, field, fill, heading, input, row, stored, table, time } from "./dom.js";

/** @import {Action, Inventory, Screen, Secret, Stored} from "./api.js" */
/** @typedef {(edit: object, done: string) => Promise<void>} Change */

/**
 * A screen that is drawn from the vault's inventory, and again after each change.
 * @param {(inventory: Inventory, change: Change, redraw: () => Promise<void>) => Node[]} draw
 * @returns {Screen}
 */
export function fromInventory(draw) {
  const element = el("div");
  const redraw = async () => { fill(element, ...draw(await request("inventory"), change, redraw)); };
  /** @type {Change} */
  const change = async (edit, done) => {
    const answer = await request("change", edit).catch((/** @type {unknown} */ error) => {
      if (error instanceof Error && error.name === "NeedsProof") return withProof(edit, error.message);
      throw error;
    });
    await redraw();
    stored(done, answer);
  };
  void attempt(redraw);
  return { element };
}

/**
 * Asks for the passphrase or a passkey, and makes `edit` with it.
 * @param {object} edit
 * @param {string} what
 * @returns {Promise<Stored>}
 */
async function withProof(edit, what) {
  const { passkeys } = await request("inventory");
  return new Promise((made, cancelled) => {
    const passphrase = input({ type: "password", required: true });
    const withPassphrase = async () => {
      const typed = passphrase.value;
      passphrase.value = "";
      made(await request("change", { ...edit, passphrase: typed }));
    };
    const withPasskey = async () => {
      made(await request("change", { ...edit, touch: await touch(await request("touch", { id: null })) }));
      box.close();
    };
    const passkey = passkeys.length > 0 && el("p", {}, button("Use a passkey instead", withPasskey));
    const box = ask("Is that you?", "Confirm", withPassphrase, el("p", {}, what), field("Passphrase", passphrase), passkey);
    box.addEventListener("close", () => { cancelled(new Error("nothing was changed")); });
  });
}

/** @param {string} what @param {string} consequence @param {() => Promise<void>} remove */
export function removal(what, consequence, remove) {
  const open = () => { ask(`Remove ${what}?`, "Remove", remove, el("p", {}, consequence)); };
  return Object.assign(button("Remove", open, "quiet"), { ariaLabel: `Remove ${what}` });
}

export const vault = () =>
  fromInventory((inventory, change) => [
    heading("Actions", button("Add an action", () => { addAction(inventory, change); }, "primary")),
    inventory.actions.length > 0
      ? table(["Name", "Target", "Rules", "Secrets", ""], inventory.actions.map((action) => actionRow(action, change)))
      : empty("No actions yet", "An action is a target, the secret that goes to it, and rules. Start from a preset, or any URL."),
    heading("Secrets", button("Add a secret", () => { addSecret(inventory, change); })),
    inventory.secrets.length > 0
      ? table(["Name", "Each use", "Used by", "Goes to", "Updated", ""], inventory.secrets.map((secret) => secretRow(secret, change)))
      : empty("No secrets yet", "No screen or command ever shows a value. Bring many at once with ", code("sp secret import .env"), "."),
  ]);

/** @param {(Node | string | null)[]} lines */
const stack = (...lines) => el("div", { className: "stack" }, ...lines);

/** @param {Action} action @param {Change} change */
function actionRow({ name, kind, about, places, secrets, rules }, change) {
  const lines = [
    ...rules.allow.map((rule) => el("div", {}, badge("allow", "good"), " ", code(rule))),
    ...rules.confirm.map((rule) => el("div", {}, badge("confirm", "warn"), " ", code(rule))),
    ...rules.deny.map((rule) => el("div", {}, badge("deny", "bad"), " ", code(rule))),
    ...(rules.otherwise ? [el("div", {}, badge("confirm", "warn"), " any other call")] : []),
  ];
  const folded = lines.length > 4 ? el("details", {}, el("summary", {}, `${String(lines.length)} rules`), stack(...lines)) : stack(...lines);
  return row([
    el("span", { className: "whole" }, el("strong", {}, name), " ", badge(kind, "plain")),
    stack(...places.map(code), about && el("span", { className: "dim" }, about)),
    rules.allow.length > 0 || rules.otherwise ? folded : "allows nothing",
    stack(...secrets.map((secret) => el("span", { className: "whole" }, secret))),
    removal(`the action ${name}`, "Its secrets stay in the vault.", () => change({ remove_action: name }, `Removed ${name}.`)),
  ]);
}

/** @param {Secret} secret @param {Change} change */
function secretRow({ name, confirm, verify, actions, targets, updated }, change) {
  const consequence = `Its value can't be brought back.${actions.length > 0 ? ` These actions will fail: ${actions.join(", ")}.` : ""}`;
  return row([
    el("strong", {}, name),
    verify ? badge("needs a passkey", "warn") : confirm ? badge("asks you", "warn") : "follows the rules",
    actions.join(", ") || "nothing",
    targets.length > 0 ? stack(...targets.map(code)) : "nowhere",
    time(updated),
    removal(`the secret ${name}`, consequence, () => change({ remove_secret: name }, `Removed ${name}.`)),
  ]);
}

/** @param {Inventory} inventory @param {Change} change */
function addSecret({ secrets, passkeys }, change) {
  const name = input({ required: true });
  const value = el("textarea", { className: "masked", required: true, rows: 3, spellcheck: false, autocomplete: "off" });
  const [confirm, verify] = [input({ type: "checkbox" }), input({ type: "checkbox", disabled: passkeys.length === 0 })];
  const warning = el("p", { className: "problem" });
  name.oninput = () => {
    const known = secrets.find((secret) => secret.name === name.value.trim());
    fill(warning, known && `This replaces the stored value, which goes to ${known.targets.join(", ") || "no target"}.`);
  };
  const edit = () => ({ set_secret: { name: name.value, value: value.value, confirm: confirm.checked, verify: verify.checked } });
  ask(
    "Add a secret",
    "Store",
    () => change(edit(), `Stored ${name.value}.`),
    field("Name", name),
    warning,
    field("Value", value, "A token, a password or a key."),
    el("label", { className: "choice" }, confirm, "Ask me at every use"),
    el("label", { className: "choice" }, verify, "Require a touch of my passkey at every use"),
  );
}

/** @param {Inventory} inventory @param {Change} change */
function addAction({ presets, secrets }, change) {
  const options = presets.map(({ name, about }) => el("option", { value: name, title: about }, name));
  const preset = el("select", {}, el("option", { value: "" }, "None: any HTTP API"), ...options);
  const [name, url] = [input({ required: true }), input({ required: true, placeholder: "https://api.example.com/v1" })];
  const [auth, secret, confirm] = [input({ placeholder: "bearer" }), input(), input({ value: "DELETE /**" })];
  const own = el(
    "fieldset",
    {},
    field("Name", name),
    field("Base URL", url),
    field("Secret's name", secret, "One in the vault, a new one, or none."),
    field("Sent as", auth, "bearer, basic:USER, header:NAME or query:NAME"),
    field("Ask me about", confirm, "A rule such as POST,DELETE /**, or nothing."),
  );
  const wanted = el("div");
  /** @type {[string, HTMLInputElement][]} */
  let values = [];
  const askForMissing = () => {
    own.hidden = own.disabled = preset.value !== "";
    /** @type {[string, string][]} */
    const used = presets.find((known) => known.name === preset.value)?.secrets ?? [[secret.value.trim(), ""]];
    const missing = used.filter(([needed]) => needed && !secrets.some((known) => known.name === needed));
    // A value that was typed for one API must not go to another.
    const kept = preset.value ? undefined : values[0]?.[1];
    values = missing.map(([needed]) => [needed, kept ?? input({ type: "password", required: true })]);
    fill(wanted, ...values.map(([needed, box], at) => field(`Value of ${needed}`, box, missing[at]?.[1])));
  };
  secret.oninput = askForMissing;
  preset.onchange = () => {
    values = [];
    askForMissing();
  };
  const edit = () => ({
    add_action: {
      draft: { preset: preset.value, name: name.value, url: url.value, auth: auth.value, secret: secret.value, confirm: confirm.value },
      values: Object.fromEntries(values.map(([needed, box]) => [needed, box.value])),
    },
  });
  ask("Add an action", "Add", () => change(edit(), `Added ${preset.value || name.value}.`), field("Preset", preset), own, wanted);
}
