// Says what state the gateway is in, and no more than the page knows.

import type { VNode } from "preact";

import { IS_TEAM, signedIn } from "./api";
import { fault, has, lock, locking, state, view } from "./live";
import { Badge, Empty, type Tone } from "./parts";
import { faultText } from "./security";

const BADGES: Record<typeof state.value, [string, Tone]> = {
  loading: ["…", "plain"],
  open: ["open", "good"],
  locked: ["locked", "warn"],
  stopped: ["stopped", "warn"],
  quarantined: ["quarantined", "bad"],
  silent: ["not answering", "bad"],
  unknown: ["no connection", "bad"],
};

export function Title(): VNode {
  const [name, tone] = BADGES[state.value];
  return <h1><img src="/icon.svg" alt="" />Sealpoint{(!IS_TEAM || signedIn.value) && <Badge tone={tone}>{name}</Badge>}</h1>;
}

/** Whenever the vault may be open. */
export const LockButton = ({ label }: { label: string }): VNode | null =>
  ["open", "silent", "unknown"].includes(state.value) && has("admin", "approver") ? (
    <button type="button" class="danger" onClick={() => void lock()}>{locking.value ? "Locking…" : label}</button>
  ) : null;

export const Locked = (): VNode => view.value?.cut_off ? (
  <Empty title="This replica is closed">
    It refuses every call, and keeps none. Other replicas may be open: see <code>sp cluster status</code>.
  </Empty>
) : (
  <Empty title="The vault is locked">
    Every call is refused, and none is kept. {IS_TEAM ? <>Its owner opens it on the server, with <code>sp unlock</code>.</> : <>Open it with <code>sp up</code>.</>}
  </Empty>
);

export function Trouble(): VNode {
  const [reason, broken] = [view.value?.reason, fault.value];
  return (
    <div role="alert">
      {state.value === "unknown" && (
        <p class="banner">This page can&apos;t reach {IS_TEAM ? "the server" : <code>sp console</code>}, and keeps trying. The vault may be open: <code>sp lock</code>{IS_TEAM && " on the server"} locks it.</p>
      )}
      {state.value === "silent" && <p class="banner">The daemon does not answer, and the vault may be open. {IS_TEAM ? <><code>sp lock</code> on the server</> : "A lock"} ends the daemon.</p>}
      {state.value === "stopped" && (
        <p class="notice">Sealpoint has stopped, and the console with it. This page won&apos;t see a later <code>sp up</code> until you run <code>sp console</code> again.</p>
      )}
      {view.value?.trouble && <p class="banner">{view.value.trouble}</p>}
      {(reason ?? broken) && (
        <p class="banner">
          {broken && !reason?.includes(broken.reason) && `The audit log fails verification, so rows may be missing or false: ${faultText(broken)}. `}
          {reason && `In quarantine: ${reason}. `}
          Put the right {reason && "vault or "}audit folder back, or accept the break with <code>sp audit accept</code>.
        </p>
      )}
    </div>
  );
}
