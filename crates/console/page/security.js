// The chain's status, passkeys, trusted programs and the settings.

import { create, request } from "./api.js";
import { ask, attempt, badge, button, code, el, empty, facts, field, fill, heading, input, row, table, time, toast } from "./dom.js";
import { fromInventory, removal } from "./vault.js";

/** @import {Inventory, Screen} from "./api.js" */

/** @returns {Screen} */
export function security() {
  const chain = el("div", { className: "panel" });
  const verify = async () => {
    fill(chain, el("p", { className: "dim" }, "Reading every row…"));
    const report = await request("chain");
    fill(
      chain,
      facts([
        ["Status", report.ok ? badge("verified", "good") : badge("fails", "bad")],
        ["Fault", report.fault?.reason],
        ["Rows", `${report.rows.toLocaleString()}, of which ${report.signed_rows.toLocaleString()} are signed`],
        ["Last signed", report.signed_at && time(report.signed_at)],
        ["Unclean stops", String(report.unclean_stop_count)],
        ["Accepted breaks", String(report.accepted_break_count)],
        ["Key", report.key && code(report.key)],
        ["Head", report.head && code(report.head)],
      ]),
    );
  };
  void attempt(verify);
  const rest = fromInventory(({ passkeys, trusted, settings }, change, redraw) => [
    heading("Passkeys", button("Enrol a passkey", () => { enrol(redraw); }, "primary")),
    passkeyTable(passkeys, redraw),
    heading("Trusted programs", settings.some(([, value]) => value === "verify") && el("span", { className: "dim" }, "Without effect under verify")),
    trusted.length > 0
      ? table(
          ["Program", "May use", ""],
          trusted.map(({ path, actions }) =>
            row([code(path), actions?.join(", ") ?? "all actions", removal(path, "Its next call raises a card.", () => change({ distrust: path }, "Removed."))]),
          ),
        )
      : empty("Every program asks first", "Spare one its session card with ", code("sp trust add PROGRAM"), "."),
    heading("Settings", el("span", { className: "dim" }, "Change them with ", code("sp config set"))),
    el("div", { className: "panel" }, facts(settings)),
  ]);
  return { element: el("div", {}, heading("Audit chain", button("Verify again", verify)), chain, rest.element) };
}

const passphraseBox = () => input({ type: "password", required: true, autocomplete: "current-password" });

/** @param {Inventory["passkeys"]} passkeys @param {() => Promise<void>} redraw */
function passkeyTable(passkeys, redraw) {
  if (passkeys.length === 0) {
    return empty("No passkeys yet", "A passkey signs you in here. With ", code("sp config set session-approval verify"), " every approval takes its touch.");
  }
  /** @param {string} name */
  const remove = (name) => {
    const passphrase = passphraseBox();
    const submit = () => request("remove-passkey", { name, passphrase: passphrase.value }).then(redraw);
    ask(`Remove the passkey ${name}?`, "Remove", submit, field("Passphrase", passphrase));
  };
  const rows = passkeys.map(({ name, added, origin }) =>
    row([
      el("strong", {}, name),
      time(added),
      origin === location.origin ? "here" : code(origin),
      Object.assign(button("Remove", () => { remove(name); }, "quiet"), { ariaLabel: `Remove the passkey ${name}` }),
    ]),
  );
  return table(["Name", "Added", "Works", ""], rows);
}

/** @param {() => Promise<void>} redraw */
function enrol(redraw) {
  const [name, passphrase] = [input({ required: true, maxLength: 100, placeholder: "Blue security key" }), passphraseBox()];
  const submit = async () => {
    const typed = { name: name.value, passphrase: passphrase.value };
    const { options } = await request("enrolment", typed);
    await request("enrol", { ...typed, answer: await create(options) });
    await redraw();
    toast(`Enrolled ${typed.name}.`);
  };
  ask("Enrol a passkey", "Enrol", submit, field("Name", name), field("Passphrase", passphrase, "A passkey can approve calls, so adding one takes the passphrase."));
}
