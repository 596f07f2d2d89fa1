// The four journals, each with its columns.

import type { VNode } from "preact";

import { IS_TEAM } from "./api";
import { CallDetails, Result } from "./call";
import { Details, show } from "./dialogs";
import { Journal, Keyless, Line, Replica } from "./journal";
import { Badge, Empty, Facts, Link, Time, program, whose } from "./parts";
import { keyOf } from "./reader";
import { Timeline } from "./timeline";
import type { CallRow, EventRow, SessionRow, StateRow } from "./types";

const CALLS = { noun: "call", command: "activity", table: "calls", columns: ["Time", "Result", "Agent", "Action", "Target", "Why", "Took"] };
const ALARMING = ["failed_unlock", "quarantine", "accepted_break", "rows_lost", "disk_low"];

const CallLine = ({ call }: { call: CallRow }): VNode => (
  <Line open={() => { show(<CallDetails call={call} />); }}>
    <td><Time of={call.time} /><Replica of={call} /></td>
    <td><Result of={call} /></td>
    <td class="short" title={[call.agent, call.profile].filter(Boolean).join(", with the profile ")}>{call.agent}{call.profile && <small class="profile">{call.profile}</small>}</td>
    <td><strong>{call.action}</strong></td>
    <td class="wide"><code class="clipped">{call.words.target.join("\n")}</code></td>
    <td class="dim">{call.approved_by && `${call.approvers?.join(", ") ?? call.approved_by}: `}<code>{call.rule}</code> <Keyless of={call} /></td>
    <td class="dim">{!call.running && call.words.took}</td>
  </Line>
);

const StateLine = ({ row }: { row: StateRow }): VNode => (
  <tr class="state">
    <td><Time of={row.time} /><Replica of={row} /></td>
    <td colSpan={6}>{row.words.state}</td>
  </tr>
);

export const Activity = (): VNode => (
  <Journal<CallRow | StateRow>
    {...CALLS}
    title="Activity"
    row={(row) => ("call_id" in row ? <CallLine key={keyOf(row)} call={row} /> : <StateLine key={keyOf(row)} row={row} />)}
    counts={(row) => "call_id" in row}
    above={<Timeline />}
    nothing={<Empty title="No calls yet">Every call appears here, allowed or refused. Try one with <code>sp action test NAME PATH</code>.</Empty>}
  />
);

export const Recordings = (): VNode => (
  <Journal<CallRow>
    {...CALLS}
    title="Recordings"
    noun="recording"
    row={(call) => <CallLine key={keyOf(call)} call={call} />}
    nothing={<Empty title="No recordings yet">Each SSH command is recorded with its output. Add a server with <code>sp action add ssh</code>.</Empty>}
  />
);

const SessionDetails = ({ session_id, agent, client, actions, profiles, seq, hash }: SessionRow): VNode => (
  <Details title={program(agent)}>
    <Facts
      of={[
        ["Session", session_id],
        ["Calls", <Link key="calls" to={{ screen: "activity", search: session_id }}>Its calls</Link>],
        ["Agent", agent.remote && whose(agent.remote)],
        ["Subject", agent.remote?.subject],
        ["Claims", agent.remote?.claim && `to be ${agent.remote.claim} (unverified)`],
        ["Program", agent.exe],
        ["SHA-256", agent.sha256],
        ["Script", agent.script?.path],
        ["Process", agent.pid],
        ["Folder", agent.cwd],
        ["Claims", client && `to be ${client.name} ${client.version} (its own word, not the kernel's)`],
        ["May use", actions?.join(", ") ?? "all actions"],
        ["Profile", profiles.join(", ")],
        [`Row ${String(seq)}`, hash],
      ]}
    />
  </Details>
);

const SessionLine = ({ session }: { session: SessionRow }): VNode => (
  <Line open={() => { show(<SessionDetails {...session} />); }}>
    <td><Time of={session.started} /><Replica of={session} /></td>
    <td class="short"><strong>{program(session.agent)}</strong>{session.profiles.length > 0 && <small class="profile">{session.profiles.join(", ")}</small>}</td>
    <td><code>{session.session_id}</code></td>
    <td class="wide">{session.agent.remote ? whose(session.agent.remote) : <code>{session.agent.cwd}</code>}</td>
    <td data-label="Admitted by">{session.words.admitted}</td>
    <td>
      {session.running ? <Badge tone="good">running</Badge> : session.words.end} {session.ended && <Time of={session.ended} />} <Keyless of={session} />
    </td>
  </Line>
);

export const Sessions = (): VNode => (
  <Journal<SessionRow>
    title="Sessions"
    noun="session"
    command="sessions"
    table="sessions"
    columns={["Started", "Program", "Session", IS_TEAM ? "Where" : "Folder", "Admitted by", "End"]}
    row={(session) => <SessionLine key={keyOf(session)} session={session} />}
    nothing={<Empty title="No sessions yet">A session is one run of one agent. It begins with that agent&apos;s first call.</Empty>}
  />
);

export const Events = (): VNode => (
  <Journal<EventRow>
    title="Events"
    noun="event"
    command="events"
    table="events"
    columns={["Time", "Event", "Details"]}
    row={(event) => (
      <Line key={keyOf(event)}>
        <td><Time of={event.time} /><Replica of={event} /></td>
        <td><Badge tone={ALARMING.includes(event.kind) ? "bad" : "plain"}>{event.words.event}</Badge></td>
        <td class="wide">{event.words.details} <Keyless of={event} /></td>
      </Line>
    )}
    nothing={<Empty title="No events yet">Unlocks, locks and changes to the vault appear here.</Empty>}
  />
);
