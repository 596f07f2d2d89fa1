// Limits with what is left of them, and the profiles.

import type { VNode } from "preact";

import { view } from "./live";
import { Badge, Empty, Table, type Tone } from "./parts";
import { minute } from "./summary-chart";
import type { Action, Limit, Profile } from "./types";

const amount = (value: number): string => value.toLocaleString(undefined, { maximumFractionDigits: 6 });
const leftOf = ({ left, max }: Limit): string => `${amount(left)} of ${amount(max)} left`;

export function LimitBar(state: Limit): VNode {
  const { action, profile, limit, used, left, max, frees } = state;
  return (
    <li>
      <p title={limit}><strong>{action}</strong> {profile && <Badge tone="plain">{profile}</Badge>} <code>{limit}</code></p>
      <div class="meter" aria-hidden="true"><span class={left > 0 ? "allowed" : "turned-away"} style={{ width: `${String(Math.min(100, (100 * used) / max))}%` }} /></div>
      <small class={left > 0 ? "" : "bad"}>{left > 0 ? leftOf(state) : `Reached${frees ? `, until ${minute(frees)}` : ""}`}</small>
    </li>
  );
}

const items = (name: string, tone: Tone, texts: string[]): VNode[] =>
  texts.map((text) => <li key={name + text}><Badge tone={tone}>{name}</Badge> <code>{text}</code></li>);

/** A profile writes each of its limits behind the action's name. */
function LimitItem({ text, action, profile, marked }: { text: string; action?: string; profile?: string; marked?: boolean }): VNode {
  const isIt = (it: Limit): boolean => (profile ? it.profile === profile && `${it.action}: ${it.limit}` === text : !it.profile && it.action === action && it.limit === text);
  const state = view.value?.limits.find(isIt);
  return (
    <li>
      <Badge tone="plain">limit</Badge> <code>{marked ? <mark>{text}</mark> : text}</code> {state && <small class={state.left > 0 ? "" : "bad"}>{leftOf(state)}</small>}
    </li>
  );
}

/** An action's rules on refs, and its limits. */
export const ActionBounds = ({ action: { name, refs, limits }, marked }: { action: Action; marked: string | null | undefined }): VNode => (
  <ul class="rules">
    {[...items("allow ref", "good", refs.allow_ref), ...items("confirm ref", "warn", refs.confirm_ref), ...items("deny ref", "bad", refs.deny_ref)]}
    {limits.map((text) => <LimitItem key={text} text={text} action={name} marked={text === marked} />)}
  </ul>
);

export function Profiles({ profiles }: { profiles: Profile[] }): VNode {
  if (profiles.length === 0) {
    return <Empty title="No profiles yet">A profile narrows what a session may do. Make one with <code>sp profile add</code>.</Empty>;
  }
  return (
    <Table name="profiles" columns={["Name", "May use", "Rules and limits", "Cards"]}>
      {profiles.map(({ name, actions, folders, allow, confirm, deny, limits, approval_timeout, unattended }) => (
        <tr key={name} class="stop" tabIndex={-1}>
          <td><strong>{name}</strong></td>
          <td class="wide" data-label="May use">
            {actions ? actions.join(", ") || "nothing" : "all actions"}
            {folders.map((folder) => <div key={folder} class="dim">Holds in <code>{folder}</code></div>)}
          </td>
          <td class="wide">
            <ul class="rules">
              {[...items("allow", "good", allow), ...items("confirm", "warn", confirm), ...items("deny", "bad", deny)]}
              {limits.map((text) => <LimitItem key={text} text={text} profile={name} />)}
            </ul>
          </td>
          <td data-label="Cards">{unattended ? "none: unattended" : approval_timeout ? `wait for ${approval_timeout}` : "as usual"}</td>
        </tr>
      ))}
    </Table>
  );
}
