// The sessions that run and their grants, with the buttons that end them.

import { useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";

import { IS_TEAM, request } from "./api";
import { cards, has, view } from "./live";
import { notify, sentence } from "./notices";
import { Badge, Empty, Heading, Link, Time, counted, program, whose } from "./parts";
import { AnswerButton, useLingering } from "./steady";
import type { RunningSession } from "./types";

interface EndableProps {
  label: string;
  /** What pressing does, as in "Revoked". */
  done: string;
  name: string;
  ended: boolean;
  end: () => Promise<unknown>;
  title: ComponentChildren;
  children: ComponentChildren;
}

function Endable({ label, done, name, ended, end, title, children }: EndableProps): VNode {
  const said = useSignal<string | null>(null);
  const unanswered = `Not ${done.toLowerCase()}: ${name}.`;
  const press = (): void => {
    if (said.value) return;
    said.value = "Sending…";
    end().then(
      () => { notify(`${(said.value = done)}: ${name}.`); },
      (error: unknown) => {
        said.value = null;
        notify(`${unanswered} ${sentence(error)}`, "bad");
      },
    );
  };
  const outcome = said.value ?? (ended ? "Ended" : null);
  return (
    <li class={outcome ? "over" : ""}>
      <div class="heading">
        <strong>{title}</strong>
        <footer>
          {has("admin", "approver") && <AnswerButton unanswered={unanswered} press={press}>{label}</AnswerButton>}
          {outcome && <div class="outcome"><strong>{outcome}</strong></div>}
        </footer>
      </div>
      {children}
    </li>
  );
}

function Session({ session, ended }: { session: RunningSession; ended: boolean }): VNode {
  const { session_id: id, agent, client, state, actions, profiles } = session;
  const own = cards.value.filter((card) => card.session_id === id).length;
  const name = `${program(agent)} (${id})`;
  return (
    <Endable label="Revoke" done="Revoked" name={name} ended={ended} end={() => request("revoke", { id })} title={program(agent)}>
      <p class="line"><Badge tone={state === "admitted" ? "good" : "warn"}>{state}</Badge> {own > 0 && counted(own, "card")}</p>
      <p><Link to={{ screen: "activity", search: id }}><code>{id}</code></Link></p>
      {agent.cwd && <p><code>{agent.cwd}</code></p>}
      {agent.remote && <p>{whose(agent.remote)}{agent.remote.subject && <>, as <code>{agent.remote.subject}</code></>}</p>}
      {agent.remote?.claim && <p class="dim">Claims to be {agent.remote.claim} (unverified)</p>}
      <p class="dim">
        Since <Time of={session.started} />
        {session.replica && `, on replica ${session.replica}`}
        {agent.pid !== null && `, pid ${String(agent.pid)}`}
        {client && `. Claims to be ${client.name}`}. {state === "admitted" ? "May" : "If admitted, may"} use {actions?.join(", ") ?? "all actions"}
        {profiles.length > 0 && `, within the profile ${profiles.join(" and ")}`}.
      </p>
    </Endable>
  );
}

export function Running({ sessions }: { sessions: RunningSession[] }): VNode {
  const running = useLingering(sessions, (session) => session.session_id);
  const grants = useLingering(sessions.flatMap((session) => session.grants.map((grant) => ({ ...grant, session }))), (grant) => grant.id);
  return (
    <section>
      <Heading title="Running sessions" />
      {running.length === 0 && (
        <Empty title="No agent is at work">
          {IS_TEAM ? (
            <>An agent connects with a token and <code>--server {location.origin}</code>.</>
          ) : (
            <>Connect one with <code>sp setup claude-code</code>, or start a tool under <code>sp run</code>.</>
          )}
        </Empty>
      )}
      <ul class="boxes">{running.map(([session, ended]) => <Session key={session.session_id} session={session} ended={ended} />)}</ul>
      {grants.length > 0 && <Heading title="Grants" />}
      <ul class="boxes">
        {grants.map(([{ id, action, rules, only, until, session }, ended]) => {
          const covers = only ?? rules.join(", ");
          return (
            <Endable key={id} label="End grant" done="Ended" name={`the grant of ${covers}`} ended={ended} end={() => request("end-grant", { id })} title={action}>
              <p><code>{covers}</code></p>
              <p class="dim">Until <Time of={until} />, for {program(session.agent)} <code>{session.session_id}</code></p>
            </Endable>
          );
        })}
      </ul>
    </section>
  );
}

/** A team may run many, so they have a screen of their own. */
export const Agents = (): VNode | null => view.value && <div class="roomy"><Running sessions={view.value.sessions} /></div>;
