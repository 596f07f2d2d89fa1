// What anyone who reaches the console sees: the vault's state, and the two ways to sign in.

import { request, signIn, touch } from "./api.js";
import { badge, button, code, el, field, fill, form, input } from "./dom.js";

/** @param {string} state */
export const stateBadge = (state) => badge(state, state === "open" ? "good" : state === "quarantined" ? "bad" : "warn");

/**
 * Shows the form, and resolves once the owner has signed in.
 * @param {string} notice
 * @returns {Promise<void>}
 */
export function awaitSignIn(notice) {
  return new Promise((signedIn) => {
    const passphrase = input({ type: "password", required: true, autocomplete: "current-password" });
    const [state, advice] = [el("span"), el("p", { className: "dim" })];
    /** @param {object} credential */
    const enter = async (credential) => {
      await signIn(credential);
      clearInterval(timer);
      signedIn();
    };
    const withPassphrase = async () => {
      const typed = passphrase.value;
      passphrase.value = "";
      await enter({ passphrase: typed });
    };
    const passkey = button("Use a passkey", async () => {
      const challenge = await request("challenge");
      await enter({ ceremony: challenge.ceremony, answer: await touch(challenge) });
    });
    const lock = button("Lock the vault", () => request("lock").then(look), "quiet");
    const look = async () => {
      const status = await request("status").catch(() => ({ state: "stopped", cards: 0 }));
      fill(state, stateBadge(status.state));
      passkey.hidden = lock.hidden = status.state !== "open";
      if (status.state === "stopped") fill(advice, "The console has ended. Start it again with ", code("sp console"), ".");
      else if (status.state !== "open") fill(advice, "Signing in shows the journals. To open the vault, run ", code("sp up"), ".");
      else if (status.cards > 0) fill(advice, status.cards === 1 ? "A card waits for you." : `${String(status.cards)} cards wait for you.`);
      else fill(advice, "A lock or a reload ends the sign-in.");
    };
    const timer = setInterval(() => void look(), 1000);
    void look();
    const submit = el("button", { className: "primary" }, "Sign in");
    const panel = el(
      "main",
      { className: "sign-in" },
      el("h1", {}, el("img", { src: "/icon.svg", alt: "" }), "Sealpoint", state),
      notice && el("p", { className: "notice", role: "status" }, notice),
      advice,
      form(withPassphrase, field("Passphrase", passphrase), el("footer", {}, submit, passkey, lock)),
    );
    document.title = "Sealpoint";
    fill(document.body, panel);
    passphrase.focus();
  });
}
