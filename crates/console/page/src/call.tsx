// One call in full, with its recording.

import { useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";

import { request } from "./api";
import { Details } from "./dialogs";
import { sentence } from "./notices";
import { Badge, Facts, Lines, Link, Time, type Tone, counted } from "./parts";
import type { CallRow, Excerpt, Recording, Stream } from "./types";

const TONES: Record<string, Tone> = { ok: "good", refused: "bad", unknown: "plain", answered: "plain" };
const END_LINES = 20;
const STREAMS: [Stream, string][] = [["stdin", "Input"], ["stdout", "Output"], ["stderr", "Errors"]];

export const Result = ({ of }: { of: CallRow }): VNode => <Badge tone={TONES[of.outcome] ?? "warn"}>{of.words.result}</Badge>;

interface BlockProps {
  name: string;
  lines?: string[] | undefined;
  omitted?: number | undefined;
  unavailable?: string | undefined;
}

/** A long output shows its two ends until the rest is asked for. */
function Folded({ lines }: { lines: string[] }): VNode {
  const isWhole = useSignal(lines.length <= 3 * END_LINES);
  if (isWhole.value) return <Lines of={lines} />;
  return (
    <>
      <Lines of={lines.slice(0, END_LINES)} />
      <button type="button" onClick={() => (isWhole.value = true)}>Show {counted(lines.length - 2 * END_LINES, "line")} in between</button>
      <Lines of={lines.slice(-END_LINES)} />
    </>
  );
}

const Block = ({ name, lines = [], omitted = 0, unavailable }: BlockProps): VNode | null =>
  lines.length > 0 || omitted > 0 || unavailable ? (
    <section>
      <h3>{name}</h3>
      {lines.length > 0 && <Folded lines={lines} />}
      {omitted > 0 && <p class="warn">{name} was cut: {counted(omitted, "byte")} not recorded.</p>}
      {unavailable && <p class="problem">{sentence(unavailable)}</p>}
    </section>
  ) : null;

function Part({ name, part }: { name: string; part: Excerpt | null }): VNode | null {
  if (!part) return null;
  const head = [...(part.command ?? (part.url ? [`${part.method ?? ""} ${part.url}`] : [])), ...(part.headers ?? [])];
  const content = part.arguments ?? part.body ?? [];
  const lines = [...head, ...(head.length > 0 && content.length > 0 ? [""] : []), ...content];
  return <Block name={name} lines={lines} omitted={part.omitted_bytes} unavailable={part.unavailable} />;
}

const Recorded = (kept: Recording): VNode => (
  <>
    {kept.command ? (
      <>
        <Block name="Command" lines={kept.command} />
        {STREAMS.map(([stream, name]) => <Block key={stream} name={name} lines={kept[stream]} omitted={kept.omitted?.[stream]} />)}
      </>
    ) : (
      <>
        <Part name="Request" part={kept.request} />
        <Part name="Reply" part={kept.result} />
      </>
    )}
    <Block name="Recording" omitted={kept.omitted ? 0 : kept.omitted_bytes} unavailable={kept.unavailable} />
  </>
);

export function CallDetails({ call }: { call: CallRow }): VNode {
  const { call_id, session_id, action, rule, repeats } = call;
  const recording = useSignal<Recording | string | null>(null);
  useEffect(() => {
    const ran = call.tool === "ssh_exec" && call.decision === "allowed" && call.executed !== "no";
    if (!call.request && !call.recording_sha256 && !ran) return;
    request("recording", { call_id }).then((kept) => (recording.value = kept), (error: unknown) => (recording.value = sentence(error)));
  }, []);
  return (
    <Details title={action ?? call.tool}>
      <Facts
        of={[
          ["Time", <Time key="time" of={call.time} />],
          ["Result", <Result key="result" of={call} />],
          ["Executed", call.executed],
          ["Reason", call.reason],
          ["Agent", call.agent],
          ["Profile", call.profile],
          ["Target", <code key="target" class="lines">{call.words.target.join("\n")}</code>],
          ["Tool", call.tool],
          ["Secrets", call.secrets.join(", ")],
          [call.code === "limit_reached" ? "Limit" : "Rule", action && rule && <Link to={{ screen: "vault", action, rule }}><code>{rule}</code></Link>],
          ["Approved by", call.approved_by],
          ["Approvers", call.approvers?.join(", ")],
          ["Repeats", repeats && <Link to={{ screen: "activity", search: repeats }}>{repeats}</Link>],
          ["Call", call_id],
          ["Replica", call.replica],
          ["Session", <Link key="session" to={{ screen: "sessions", search: session_id }}>{session_id}</Link>],
          [`Row ${String(call.seq)}`, <code key="hash">{call.hash}</code>],
          ["Written", call.keyless ? "without the key, as while the vault is locked; anyone who can write the log could have" : "with the key"],
        ]}
      />
      {typeof recording.value === "string" ? <p class="problem">{recording.value}</p> : recording.value && <Recorded {...recording.value} />}
    </Details>
  );
}
