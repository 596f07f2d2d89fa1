// The forms that add a secret, replace its value, and say whether its use asks the owner.

import { type Signal, useSignal } from "@preact/signals";
import type { VNode } from "preact";

import { change } from "./change";
import { Choice, Field, FormDialog } from "./dialogs";
import { inventory } from "./live";
import type { Inventory, Secret } from "./types";

const VALUE_HINT = "A token, a password or a key. It is never shown again.";

const MarkChoices = ({ vault, confirm, verify }: { vault: Inventory; confirm: Signal<boolean>; verify: Signal<boolean> }): VNode => (
  <>
    <Choice label="Ask me at every use" value={confirm} />
    <Choice label="Require a touch of my passkey at every use" value={verify} disabled={vault.passkeys.length === 0} />
  </>
);

/** `wanted` is the name of a secret that an action lacks. */
export function AddSecret({ vault, wanted = "" }: { vault: Inventory; wanted?: string }): VNode {
  const [name, value, confirm, verify] = [useSignal(wanted), useSignal(""), useSignal(false), useSignal(false)];
  const trimmed = name.value.trim();
  const { actions = [], secrets = [] } = inventory.value ?? {};
  const places = actions.filter((action) => action.secrets.includes(trimmed)).flatMap((action) => action.places);
  const taken = secrets.some((secret) => secret.name === trimmed) && "There is a secret of this name. To change its value, use Replace.";
  const submit = (): Promise<void> =>
    change({ add_secret: { name: name.value, value: value.value, marks: { confirm: confirm.value, verify: verify.value } } }, `Stored ${trimmed}.`);
  return (
    <FormDialog title="Add a secret" verb="Store" submit={submit}>
      <Field label="Name" value={name} required autofocus={!wanted} hint={taken || (places.length > 0 && `It will go to ${places.join(", ")}.`)} />
      <Field label="Value" kind="secret" value={value} required autofocus={wanted !== ""} hint={VALUE_HINT} />
      <MarkChoices vault={vault} confirm={confirm} verify={verify} />
    </FormDialog>
  );
}

export function ReplaceSecret({ name, targets }: Secret): VNode {
  const value = useSignal("");
  return (
    <FormDialog title={`Replace ${name}`} verb="Replace" submit={() => change({ replace_secret: { name, value: value.value } }, `Replaced ${name}.`)}>
      <p>The new value goes to {targets.join(", ") || "no target yet"}. <code>sp secret rollback {name}</code> brings the old one back.</p>
      <Field label="Value" kind="secret" value={value} required autofocus hint={VALUE_HINT} />
    </FormDialog>
  );
}

export function EditSecret({ vault, secret }: { vault: Inventory; secret: Secret }): VNode {
  const [{ name }, confirm, verify] = [secret, useSignal(secret.confirm), useSignal(secret.verify)];
  const submit = (): Promise<void> => change({ mark_secret: { name, marks: { confirm: confirm.value, verify: verify.value } } }, `Changed ${name}.`);
  return (
    <FormDialog title={`Edit ${name}`} verb="Save" submit={submit}>
      <MarkChoices vault={vault} confirm={confirm} verify={verify} />
    </FormDialog>
  );
}
