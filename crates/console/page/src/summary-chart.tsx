// A summary's calls over time. Sent ones stand above the axis and refused ones hang below it, so
// that colour is not needed to tell them apart.

import type { VNode } from "preact";

import { counted } from "./parts";
import type { Summary } from "./types";

const MINUTE = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DATED = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
/** Further from now than this, a weekday would be ambiguous. */
const WEEKDAY_MS = 5 * 86_400_000;

export function minute(when: string | number): string {
  const date = new Date(when);
  return (Math.abs(Date.now() - date.getTime()) < WEEKDAY_MS ? MINUTE : DATED).format(date);
}

const percent = (share: number): string => `${String(100 * Math.min(1, Math.max(0, share)))}%`;

export function SummaryChart({ since, until, chart, gaps, calls, sent, failed, refused }: Summary): VNode {
  const [from, length] = [Date.parse(since), Date.parse(until) - Date.parse(since)];
  const at = (share: number): string => minute(from + share * length);
  const share = (time: string): number => Math.max(0, (Date.parse(time) - from) / length);
  const most = { sent: Math.max(...chart.map((it) => it.sent)), refused: Math.max(...chart.map((it) => it.refused)) };
  // Both halves have one scale, and each at least the room for its label.
  const above = Math.min(0.8, Math.max(0.2, (most.sent + 1) / (most.sent + most.refused + 2)));
  const unit = Math.min(above / Math.max(1, most.sent), (1 - above) / Math.max(1, most.refused));
  const peak = (kind: "sent" | "refused"): string =>
    most[kind] > 0 ? `Most ${kind}: ${most[kind].toLocaleString()}, from ${at(chart.findIndex((it) => it[kind] === most[kind]) / chart.length)}.` : `None ${kind}.`;
  return (
    <figure>
      <div class="heading">
        <h3>{counted(calls, "call")}: {sent.toLocaleString()} sent, {failed.toLocaleString()} failed, {refused.toLocaleString()} refused</h3>
        <span class="legend">
          <span class="allowed">sent, above</span>
          <span class="turned-away">refused, below</span>
          {gaps.length > 0 && <span class="gap">not open</span>}
        </span>
      </div>
      <div class="chart" role="img" aria-label={`Calls over time. ${peak("sent")} ${peak("refused")}`}>
        <div class="scale">
          {most.sent > 0 && <span style={{ top: percent(above - most.sent * unit) }}>{most.sent.toLocaleString()}</span>}
          {most.refused > 0 && <span style={{ bottom: percent(Math.min(1 - above - most.refused * unit, 0.85 - above)) }}>{most.refused.toLocaleString()}</span>}
        </div>
        <div class="bars">
          {gaps.map((gap) => (
            <span key={gap.from} class="gap" style={{ left: `min(${percent(share(gap.from))}, 100% - 3px)`, width: percent(share(gap.to ?? until) - share(gap.from)) }} />
          ))}
          <span class="axis" style={{ top: percent(above) }} />
          {chart.map((column, place) => (
            <div key={place} title={`From ${at(place / chart.length)}: ${String(column.sent)} sent, ${String(column.refused)} refused`}>
              {column.sent > 0 && <span class="allowed" style={{ bottom: percent(1 - above), height: percent(column.sent * unit) }} />}
              {column.refused > 0 && <span class="turned-away" style={{ top: `calc(${percent(above)} + 1px)`, height: percent(column.refused * unit) }} />}
            </div>
          ))}
        </div>
      </div>
      <figcaption>{[0, 0.5, 1].map((share) => <span key={share}>{at(share)}</span>)}</figcaption>
    </figure>
  );
}
