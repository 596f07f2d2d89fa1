// What the console answers. Every string in an answer is one line, with hidden characters spelled out.

export type State = "open" | "locked" | "quarantined" | "stopped";

export interface Agent {
  pid: number | null;
  exe: string | null;
  sha256: string | null;
  cwd: string | null;
  script: { path: string } | null;
  remote?: Remote;
}

/** The server decides all of this but `claim`. */
export interface Remote {
  name: string;
  kind: "token" | "workload" | "person";
  person: string | null;
  subject: string | null;
  address: string;
  claim: string | null;
}

export type Role = "admin" | "approver" | "auditor";

export interface Person {
  name: string;
  roles: Role[];
  email: string | null;
  provider: boolean;
  logins: number;
  passkeys: { name: string; added: string }[];
  invited_until: string | null;
}

export interface Token {
  name: string;
  profile: string | null;
  person: string | null;
  session_card: boolean;
  expires: string;
  expired: boolean;
}

export interface Team {
  tokens: Token[];
  workloads: (Record<"name" | "issuer" | "audience" | "profile", string> & { claims: string[] })[];
  people: Person[];
}

/** A new token or invitation. */
export interface Issued {
  secret: string;
  expires: string;
}

export interface Session {
  session_id: string;
  started: string;
  admitted_by: string | null;
  agent: Agent;
  client: { name: string; version: string } | null;
  actions: string[] | null;
  profiles: string[];
}

export interface RunningSession extends Session {
  state: string;
  grants: Grant[];
  replica?: string;
}

export interface Grant {
  id: string;
  action: string;
  rules: string[];
  only: string | null;
  until: string;
}

export interface View {
  count: number;
  state: State;
  reason: string | null;
  /** What is wrong in the cluster, and whether that keeps this replica from serving. */
  trouble: string | null;
  cut_off: boolean;
  silent: boolean;
  revision: number | null;
  rows: number;
  cards: string[];
  sessions: RunningSession[];
  limits: Limit[];
  you: { person: Person; stamp: string | null } | null;
}

export interface Limit {
  action: string;
  profile: string | null;
  limit: string;
  max: number;
  used: number;
  left: number;
  frees: string | null;
}

export interface Card {
  id: string;
  session_id: string;
  kind: "session" | "call" | "credential";
  action: string;
  summary: string;
  call: string;
  program: string;
  proposed_url: string | null;
  left_ms: number;
  facts: [string, string][];
  lines: string[];
  grantable: boolean;
  similar: string | null;
  needs_passkey: boolean;
  approvers: number;
  approved: string[];
  /** Whose agent asks. */
  person: string | null;
}

export interface Row {
  /** The id of its chain, the same on every replica. */
  chain: string;
  /** Only in a cluster: who wrote it, and about when. */
  replica?: string | null;
  order?: string;
  seq: number;
  keyless: boolean;
  running: boolean;
}

export interface CallRow extends Row {
  hash: string;
  time: string;
  call_id: string;
  session_id: string;
  tool: string;
  action: string | null;
  decision: "allowed" | "refused";
  outcome: string;
  executed: string;
  secrets: string[];
  approved_by: string | null;
  approvers?: string[];
  repeats: string | null;
  agent: string | null;
  profile: string | null;
  code: string | null;
  rule: string | null;
  reason: string | null;
  request: object | null;
  recording_sha256: string | null;
  words: { result: string; target: string[]; took: string };
}

export interface StateRow extends Row {
  time: string;
  words: { state: string };
}

export interface SessionRow extends Row, Session {
  hash: string;
  ended: string | null;
  words: { end: string; admitted: string };
}

export interface EventRow extends Row {
  time: string;
  kind: string;
  words: { event: string; details: string };
}

export interface Page<R> {
  rows: R[];
  found: number;
  known: R[];
  progress: Record<string, { head: number }>;
  warnings: string[];
  unreadable: number;
  archived: number;
}

export interface Period {
  from: number;
  to: number;
}

export interface Timeline {
  bands: (Period & { kind: "open" | "locked" | "stopped" | "crashed" })[];
  columns: [allowed: number, refused: number][];
  cut: boolean;
}

export type Counts = Record<"calls" | "sent" | "failed" | "unknown" | "confirmed" | "refused", number>;

export interface Deeds {
  action: string;
  target: string;
  sent: number;
  failed: number;
}

export interface AgentSummary extends Counts {
  agent: string;
  profile: string | null;
  sessions: number;
  actions: (Counts & { action: string })[];
  writes: Deeds[];
  pushes: Deeds[];
}

export interface Refusals {
  code: string | null;
  rule: string | null;
  count: number;
  example: { call_id: string; action: string | null; target: string };
}

export interface Summary extends Counts {
  since: string;
  until: string;
  agents: AgentSummary[];
  refusals: Refusals[];
  limits: Limit[];
  gaps: { from: string; to: string | null; crashed: boolean }[];
  chart: { sent: number; refused: number }[];
  keyless: number;
  unreadable_rows: number;
  archived: boolean;
}

export interface Excerpt {
  method?: string;
  url?: string;
  command?: string[];
  headers?: string[];
  arguments?: string[];
  body?: string[];
  omitted_bytes: number;
  unavailable?: string;
}

export type Stream = "stdin" | "stdout" | "stderr";

export interface Recording extends Partial<Record<Stream | "command", string[]>> {
  omitted?: Record<Stream, number> | null;
  omitted_bytes?: number;
  unavailable?: string;
  request: Excerpt | null;
  result: Excerpt | null;
}

export interface Chain {
  ok: boolean;
  rows: number;
  signed_rows: number;
  signed_at: string | null;
  key: string | null;
  head: string | null;
  unclean_stop_count: number;
  accepted_break_count: number;
  fault: { reason: string; file: string | null; line: number | null } | null;
}

export interface Rules {
  allow: string[];
  deny: string[];
  confirm: string[];
  otherwise?: "confirm";
}

export interface Action {
  name: string;
  kind: "http" | "ssh" | "mcp";
  about: string | null;
  places: string[];
  secrets: string[];
  rules: Rules;
  refs: Record<"allow_ref" | "confirm_ref" | "deny_ref", string[]>;
  limits: string[];
  approvers: number | null;
  auth: string | null;
  secret: string | null;
}

export interface Profile extends Record<"folders" | "allow" | "confirm" | "deny" | "limits", string[]> {
  name: string;
  actions: string[] | null;
  approval_timeout: string | null;
  unattended: boolean;
}

export interface Marks {
  confirm: boolean;
  verify: boolean;
}

export interface Secret extends Marks {
  name: string;
  actions: string[];
  targets: string[];
  updated: string;
  source: string | null;
  expires: string | null;
  expires_with: string | null;
  last_used: string | null;
  unused_since: string | null;
  never_used: boolean;
}

export interface Expiring {
  name: string;
  expiry: "expired" | "soon";
  left: string;
}

export interface Preset {
  name: string;
  about: string;
  secrets: [name: string, hint: string][];
  actions: Action[];
  example: string | null;
}

export interface Inventory {
  actions: Action[];
  profiles: Profile[];
  secrets: Secret[];
  expiring: Expiring[];
  passkeys: { name: string; added: string; origin: string }[];
  trusted: { path: string; actions: string[] | null; profile: string | null }[];
  settings: [string, string][];
  presets: Preset[];
}

export interface Challenge {
  options: PublicKeyCredentialRequestOptionsJSON;
  ceremony?: string;
}

export interface Stored {
  warning: string | null;
}

export interface Answers {
  status: { state: State | "silent"; cards: number };
  lock: { state: State; said: string };
  challenge: Challenge;
  "sign-in": { token: string };
  "sign-out": unknown;
  view: View;
  card: Card | null;
  touch: Challenge;
  approve: Stored & { more: number };
  deny: unknown;
  revoke: unknown;
  "end-grant": unknown;
  journal: Page<Row>;
  timeline: Timeline;
  summary: { summary: Summary; gap_labels: string[] };
  recording: Recording;
  chain: Chain;
  inventory: Inventory;
  change: Stored;
  test: { heading: string; fault: string | null; lines: string[] };
  enrolment: { options: PublicKeyCredentialCreationOptionsJSON };
  enrol: unknown;
  "remove-passkey": unknown;
  ways: { no_passkeys: string | null; provider: boolean };
  invitation: { options: PublicKeyCredentialCreationOptionsJSON };
  accept: { token: string };
  team: Team;
  "change-team": Issued;
}
