// A period on one screen: what each agent did, what was refused, and what is left of each limit.

import { signal, useSignal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";

import { request } from "./api";
import { LimitBar } from "./bounds";
import { keepCurrent, now, view } from "./live";
import { sentence } from "./notices";
import { Badge, Heading, Link, Table, counted } from "./parts";
import { SummaryChart, minute } from "./summary-chart";
import type { AgentSummary, Answers, Deeds, Refusals, Summary as Figures } from "./types";

const PERIODS = { "1h": "Last hour", "12h": "Last 12 hours", "24h": "Last 24 hours", "7d": "Last 7 days" };
/** A list shows this many until the rest is asked for. */
const FOLDED_ROWS = 4;
/** The period and the limits move on without any new row. */
const REFRESH_MS = 30_000;

const period = signal("24h");
const number = (count: number): string => count.toLocaleString();

interface ListProps<T> {
  title: string;
  of: T[];
  none: string;
  children: (shown: T[]) => ComponentChildren;
}

function Folding<T>({ title, of, none, children }: ListProps<T>): VNode {
  const isWhole = useSignal(false);
  return (
    <section aria-label={title}>
      <div class="heading">
        <h3>{title}</h3>
        {of.length > FOLDED_ROWS && (
          <button type="button" class="quiet" aria-expanded={isWhole.value} onClick={() => (isWhole.value = !isWhole.value)}>
            {isWhole.value ? "Show fewer" : `Show all ${number(of.length)}`}
          </button>
        )}
      </div>
      {of.length > 0 ? children(isWhole.value ? of : of.slice(0, FOLDED_ROWS)) : <p class="dim">{none}</p>}
    </section>
  );
}

const AgentLine = ({ agent, profile, sessions, sent, failed, confirmed, refused, actions }: AgentSummary): VNode => (
  <tr>
    <td class="wide"><strong>{agent}</strong> {profile && <Badge tone="plain">{profile}</Badge>}</td>
    {Object.entries({ Sessions: sessions, Sent: sent, Failed: failed, Confirmed: confirmed, Refused: refused }).map(([label, count]) => (
      <td key={label} class="number" data-label={label}>{number(count)}</td>
    ))}
    <td class="wide">{actions.flatMap((it) => (it.sent > 0 ? `${it.action} ${number(it.sent)}` : [])).join(", ")}</td>
  </tr>
);

const RefusalLine = ({ code, rule, count, example }: Refusals): VNode => (
  <li>
    <strong class="number">{number(count)}</strong>
    <div>
      <p title={rule ?? undefined}>{code?.replaceAll("_", " ")} {rule && <code>{rule}</code>}</p>
      <p class="dim" title={example.target}>
        <Link to={{ screen: "activity", search: example.call_id }}>Latest</Link> {example.action} <code>{example.target}</code>
      </p>
    </div>
  </li>
);

function DeedList({ title, agents, kind }: { title: string; agents: AgentSummary[]; kind: "writes" | "pushes" }): VNode {
  const all = agents.flatMap((by) => by[kind].map((deeds): [AgentSummary, Deeds] => [by, deeds]));
  all.sort(([, first], [, second]) => second.sent - first.sent);
  return (
    <Folding title={title} of={all} none="None.">
      {(shown) => (
        <ul class="tally">
          {shown.map(([{ agent, profile }, { action, target, sent, failed }], at) => (
            <li key={at}>
              <strong class="number">{number(sent)}</strong>
              <div>
                <p title={target}><code>{target}</code></p>
                <p class="dim">{action}, by {agent}{profile && ` (${profile})`}{failed > 0 && <span class="warn">, {number(failed)} failed</span>}</p>
              </div>
            </li>
          ))}
        </ul>
      )}
    </Folding>
  );
}

function Notes({ unknown, keyless, archived, unreadable_rows }: Figures): VNode {
  const notes = [
    unknown > 0 && `No outcome in the log: ${counted(unknown, "sent call")}. The target may have acted.`,
    keyless > 0 && `In keyless rows, as while locked: ${counted(keyless, "call")}. Anyone who can write the log can add those.`,
    archived && "Archived rows are not counted, and some may be of this period.",
  ];
  return (
    <>
      {unreadable_rows > 0 && <p class="banner">Left out: {counted(unreadable_rows, "row")}, damaged or from another vault.</p>}
      <p><small>{notes.filter(Boolean).join(" ")}</small></p>
    </>
  );
}

function Report({ summary, gap_labels }: Answers["summary"]): VNode {
  const { agents, refusals, limits, until } = summary;
  const gaps = summary.gaps.map((gap, at) => ({ ...gap, label: gap_labels[at], length: Date.parse(gap.to ?? until) - Date.parse(gap.from) }));
  gaps.sort((first, second) => Number(second.crashed) - Number(first.crashed) || second.length - first.length);
  return (
    <>
      <div class="overview">
        <div class="panel">
          <SummaryChart {...summary} />
          {gaps.length > 0 && (
            <Folding title="Not open" of={gaps} none="">
              {(shown) => <ul class="gaps">{shown.map(({ from, to, label, crashed }) => <li key={from} class={crashed ? "bad" : ""}>{minute(from)} to {to ? minute(to) : "now"}: {label}</li>)}</ul>}
            </Folding>
          )}
        </div>
        <div class="panel">
          <Folding title="Limits" of={limits} none="No action or profile has a limit.">
            {(shown) => <ul class="limits">{shown.map((limit, at) => <LimitBar key={at} {...limit} />)}</ul>}
          </Folding>
        </div>
      </div>
      <Folding title="Agents" of={agents} none="No agent made a call in this period.">
        {(shown) => (
          <Table name="agents" columns={["Program and profile", "Sessions", "Sent", "Failed", "Confirmed", "Refused", "Sent to"]}>
            {shown.map((agent, at) => <AgentLine key={at} {...agent} />)}
          </Table>
        )}
      </Folding>
      <div class="thirds panel">
        <DeedList title="Main writes" agents={agents} kind="writes" />
        <DeedList title="Pushes" agents={agents} kind="pushes" />
        <Folding title="Refused" of={refusals} none="None.">
          {(shown) => <ul class="tally">{shown.map((group, at) => <RefusalLine key={at} {...group} />)}</ul>}
        </Folding>
      </div>
      <Notes {...summary} />
    </>
  );
}

export function Summary(): VNode {
  const [answer, problem, last] = [useSignal<(Answers["summary"] & { last: string }) | null>(null), useSignal(""), period.value];
  useEffect(() => {
    let isCurrent = true;
    const source = (): string => `${String(view.value?.rows)} ${String(Math.floor(now.value / REFRESH_MS))}`;
    const stop = keepCurrent(source, async () => {
      try {
        const read = await request("summary", { last });
        if (isCurrent) [answer.value, problem.value] = [{ ...read, last }, ""];
      } catch (error) {
        if (isCurrent) problem.value = sentence(error);
      }
    });
    return () => {
      isCurrent = false;
      stop();
    };
  }, [last]);
  const isWorking = answer.value?.last !== last && !problem.value;
  return (
    <div class="summary">
      <Heading title="Summary">
        <span class="dim grow" role="status">{isWorking && "Reading…"}</span>
        <select aria-label="Period" value={last} onChange={(event) => (period.value = event.currentTarget.value)}>
          {Object.entries(PERIODS).map(([span, name]) => <option key={span} value={span}>{name}</option>)}
        </select>
      </Heading>
      {problem.value && <p class="problem" role="alert">{problem.value}</p>}
      {answer.value && <Report {...answer.value} />}
    </div>
  );
}
