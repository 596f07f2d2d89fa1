// Requests to `sp console`, and the browser's side of a passkey's ceremonies.

/**
 * @typedef {{pid: number | null, exe: string | null, sha256: string | null, cwd: string | null,
 *   script: {path: string} | null}} Agent
 * @typedef {{session_id: string, started: string, state?: string, admitted_by: string | null, agent: Agent,
 *   client: {name: string, version: string} | null, actions: string[] | null, grants?: Grant[]}} Session
 * @typedef {{id: string, action: string, rules: string[], only: string | null, until: string}} Grant
 * @typedef {{state: string, reason: string | null, cards: string[], sessions: Session[], calls: number}} View
 * @typedef {{id: string, kind: "session" | "call" | "credential", summary: string, left_ms: number,
 *   facts: [string, string][], lines: string[], grantable: boolean, similar: string | null, needs_passkey: boolean}} Card
 * @typedef {{seq: number, hash: string, keyless: boolean}} Place
 * @typedef {Place & {time: string, call_id: string, session_id: string, tool: string, action: string | null,
 *   target: string | null, decision: string, code: string | null, executed: string, status: number | null,
 *   duration_ms: number, secrets: string[], approved_by: string | null, repeats: string | null,
 *   agent: string | null, rule: string | null, reason: string | null, outcome: string, detail: string | null,
 *   request: object | null, recording_sha256: string | null, recording_lost: string | null}} CallRow
 * @typedef {Place & Session & {ended: string | null, end_reason: string | null}} SessionRow
 * @typedef {Place & {time: string, kind: string}} EventRow
 * @typedef {{name: string, kind: string, about: string | null, places: string[], secrets: string[],
 *   rules: {allow: string[], deny: string[], confirm: string[], otherwise?: "confirm"}}} Action
 * @typedef {{name: string, confirm: boolean, verify: boolean, actions: string[], targets: string[],
 *   updated: string}} Secret
 * @typedef {{warning: string | null}} Stored
 * @typedef {{actions: Action[], secrets: Secret[], passkeys: {name: string, added: string, origin: string}[],
 *   trusted: {path: string, actions: string[] | null}[], settings: [string, string][],
 *   presets: {name: string, about: string, secrets: [string, string][]}[]}} Inventory
 * @typedef {{ok: boolean, rows: number, signed_rows: number, signed_at: string | null, key: string | null,
 *   head: string | null, unclean_stop_count: number, accepted_break_count: number,
 *   fault: {reason: string} | null}} Chain
 * @typedef {{method?: string, url?: string, command?: string, headers?: string[], arguments?: string[],
 *   body?: string[], omitted_bytes: number, unavailable?: string}} Excerpt
 * @typedef {{command?: string, stdin?: string[], stdout?: string[], stderr?: string[], omitted_bytes?: number,
 *   unavailable?: string, request: Excerpt | null, result: Excerpt | null}} Recording
 * @typedef {{options: PublicKeyCredentialRequestOptionsJSON, ceremony?: string}} Challenge
 * @typedef {{
 *   status: {state: string, cards: number}, lock: unknown, challenge: Challenge, "sign-in": {token: string},
 *   "sign-out": unknown, view: View, card: Card, touch: Challenge, approve: Stored, deny: unknown,
 *   revoke: unknown, "end-grant": unknown, journal: {rows: Place[], more: boolean, unreadable: number}, recording: Recording,
 *   chain: Chain, inventory: Inventory, change: Stored, enrol: unknown, "remove-passkey": unknown,
 *   enrolment: {options: PublicKeyCredentialCreationOptionsJSON},
 * }} Answers
 * @typedef {{element: HTMLElement, update?: (view: View) => unknown, key?: (key: string) => void}} Screen
 */

// Only ever here. A cookie would go to every port of localhost, and storage ends up in a file.
let token = "";

/** Tells of a sign-in that has ended. */
export const signIns = new EventTarget();

/**
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {object} body
 * @returns {Promise<Answers[Name]>}
 */
export async function request(name, body = {}) {
  const sent = token;
  const headers = { "content-type": "application/json", authorization: `Bearer ${sent}` };
  const reply = await fetch(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => null);
  if (sent && (!reply || reply.status === 401)) {
    if (sent === token) forget();
    throw Object.assign(new Error("the sign-in has ended"), { name: "SignedOut" });
  }
  if (!reply) throw new Error("the console has ended; run sp console again");
  /** @type {unknown} */
  const answer = await reply.json();
  if (!reply.ok) {
    const name = reply.status === 428 ? "NeedsProof" : "Error";
    throw Object.assign(new Error(/** @type {{error: string}} */ (answer).error), { name });
  }
  return /** @type {Answers[Name]} */ (answer);
}

/** @param {object} credential */
export async function signIn(credential) {
  ({ token } = await request("sign-in", credential));
}

export async function signOut() {
  await request("sign-out");
  forget();
}

function forget() {
  token = "";
  signIns.dispatchEvent(new Event("ended"));
}

/** Has a passkey answer. @param {Challenge} challenge */
export const touch = ({ options }) =>
  ceremony(() => navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));

/** Has a device make a passkey. @param {PublicKeyCredentialCreationOptionsJSON} options */
export const create = (options) =>
  ceremony(() => navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) }));

/** @param {() => Promise<Credential | null>} begin */
async function ceremony(begin) {
  try {
    return JSON.stringify(await begin());
  } catch (cause) {
    const reasons = new Map([
      ["NotAllowedError", "no passkey answered; try again"],
      ["InvalidStateError", "this device is enrolled already"],
    ]);
    const reason = cause instanceof Error && reasons.get(cause.name);
    throw new Error(reason || `this browser can't use passkeys here (${String(cause)})`, { cause });
  }
}

/** The short name by which a person knows a program. @param {Agent} agent */
export const program = (agent) => (agent.script?.path ?? agent.exe)?.split("/").pop() ?? "an unknown program";
