// A period's calls, drawn over the times at which the vault was open.

import { signal, useSignal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";

import { request } from "./api";
import { keepCurrent, now, view } from "./live";
import { clock, counted } from "./parts";
import { go, place } from "./place";
import type { Period, Timeline as Drawn } from "./types";

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const SPANS: [ms: number, name: string][] = [
  [10 * SECOND, "10 seconds"],
  [MINUTE, "1 minute"],
  [5 * MINUTE, "5 minutes"],
  [30 * MINUTE, "30 minutes"],
  [2 * HOUR, "2 hours"],
  [12 * HOUR, "12 hours"],
  [2 * DAY, "2 days"],
  [7 * DAY, "7 days"],
  [30 * DAY, "30 days"],
];
const BANDS = { open: "open", locked: "locked", stopped: "stopped", crashed: "down after a crash" };

/** Until the owner zooms, it shows two hours, or less for a younger log. */
const [LEAST_LEVEL, USUAL_LEVEL] = [1, 4];

/** Without an `end`, it follows the clock. */
const zoom = signal<{ level: number; end?: number | undefined; isChosen?: boolean }>({ level: USUAL_LEVEL });

export function Timeline(): VNode {
  const drawn = useSignal<(Drawn & Period) | null>(null);
  const { level, end } = zoom.value;
  const [span, spanName] = SPANS[level] ?? [HOUR, ""];
  useEffect(() => {
    let isCurrent = true;
    const source = (): string => (end ? "" : `${String(view.value?.rows)} ${String(Math.floor(now.value / Math.max(SECOND, span / 240)))}`);
    const stop = keepCurrent(source, async () => {
      const to = end ?? Date.now() + 1;
      const answer = await request("timeline", { from: to - span, to });
      if (!isCurrent) return;
      drawn.value = { ...answer, from: to - span, to };
      const age = to - (answer.bands.at(-1)?.from ?? 0);
      const fitting = SPANS.findIndex(([ms], at) => at === USUAL_LEVEL || (at >= LEAST_LEVEL && ms > age));
      if (!zoom.value.isChosen && fitting !== level) zoom.value = { level: fitting };
    });
    return () => {
      isCurrent = false;
      stop();
    };
  }, [level, end]);

  const { from, to, bands, columns, cut } = drawn.value ?? { from: Date.now() - span, to: Date.now(), bands: [], columns: [], cut: false };
  const move = (nextLevel: number, centre: number | undefined): void => {
    const half = (SPANS[nextLevel]?.[0] ?? span) / 2;
    const nextEnd = centre === undefined ? Infinity : Math.round(centre + half);
    zoom.value = { level: SPANS[nextLevel] ? nextLevel : level, end: nextEnd < Date.now() ? nextEnd : undefined, isChosen: true };
  };
  const middle = (end ?? Date.now()) - span / 2;
  const zoomAtPointer = (event: MouseEvent): void => {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    move(level - 1, from + ((event.clientX - box.left) / box.width) * (to - from));
  };
  const share = (ms: number): string => `${String((100 * ms) / (to - from))}%`;
  const most = Math.max(1, ...columns.map(([allowed, refused]) => allowed + refused));
  const calls = columns.reduce((sum, [allowed, refused]) => sum + allowed + refused, 0);
  const tool = (label: string, sign: string, press: () => void, disabled = false): VNode => (
    <button type="button" class="quiet" aria-label={label} title={label} disabled={disabled} onClick={press}>{sign}</button>
  );
  return (
    <figure class="timeline">
      <div class="heading">
        <span class="grow">{counted(calls, "call")} in {spanName}{cut && "; zoom in for the rest"}</span>
        {tool("Earlier", "←", () => { move(level, middle - span / 2); })}
        {tool("Zoom out", "−", () => { move(level + 1, end && middle); }, level === SPANS.length - 1)}
        {tool("Zoom in", "+", () => { move(level - 1, end && middle); }, level === 0)}
        {tool("Later", "→", () => { move(level, middle + span / 2); }, !end)}
        {tool("Now", "Now", () => { move(level, undefined); }, !end)}
        {tool("List the calls up to here", "List", () => { go({ ...place.value, until: end }); }, !end)}
      </div>
      <div class="plot" role="img" aria-label="Calls and locks over time. The table lists both." onClick={zoomAtPointer}>
        <div class="columns">
          {columns.map((counts, at) => (
            <div key={at} title={`${String(counts[0])} allowed, ${String(counts[1])} refused`}>
              {counts.map((count, kind) => count > 0 && <span key={kind} class={kind ? "refused" : "allowed"} style={{ height: `${String((100 * count) / most)}%` }} />)}
            </div>
          ))}
        </div>
        <div class="bands">
          {bands.map((band, at) => (
            <span
              key={at}
              class={band.kind}
              title={`${BANDS[band.kind]} from ${clock(band.from)} to ${clock(band.to)}`}
              style={{ left: `min(${share(band.from - from)}, 100% - 6px)`, width: share(band.to - band.from) }}
            />
          ))}
        </div>
      </div>
      <figcaption>
        <span>{clock(from)}</span>
        <span class="legend">{Object.entries({ allowed: "allowed", refused: "refused", ...BANDS }).map(([kind, name]) => <span key={kind} class={kind}>{name}</span>)}</span>
        <span>{clock(to)}</span>
      </figcaption>
    </figure>
  );
}
