// Reads one search of one journal. Rows that are shown change in place, and new ones wait to be shown.

import { signal } from "@preact/signals";

import { OVERTAKEN, isRefusal, request } from "./api";
import { keepCurrent, view } from "./live";
import { sentence } from "./notices";
import type { Page, Row } from "./types";

/** `CONSOLE_PAGE_ROWS` */
const PAGE_ROWS = 100;

export interface Query {
  journal: string;
  search: string;
  until: string | undefined;
}

export interface Shown<R> extends Pick<Page<R>, "rows" | "progress" | "unreadable" | "archived" | "warnings"> {
  /** Whether there are older rows. */
  more: boolean;
  /** What has come since. It lacks some rows if `found` is more than their number. */
  fresh?: Pick<Page<R>, "rows" | "found" | "progress"> | undefined;
}

export const keyOf = ({ chain, seq }: Row): string => `${chain}:${String(seq)}`;

const descending = (first: string, second: string): number => Number(first < second) - Number(first > second);

/** As the server merges the chains. */
const newestFirst = (first: Row, second: Row): number =>
  descending(first.order ?? "", second.order ?? "") || descending(first.chain, second.chain) || second.seq - first.seq;

/** For each chain, the row before which nothing is shown. */
function edges({ rows, progress }: Shown<Row>): Record<string, number> {
  const edge = Object.fromEntries(Object.entries(progress).map(([chain, { head }]) => [chain, head + 1]));
  for (const { chain, seq } of rows) edge[chain] = Math.min(edge[chain] ?? seq, seq);
  return edge;
}

export class Reader<R extends Row> {
  readonly shown = signal<Shown<R> | null>(null);
  readonly readingOlder = signal(false);
  readonly problem = signal("");
  #turn: Promise<unknown> = Promise.resolve();
  #stopped = false;

  /** `mayMove` says whether the reader of the page would lose their place if rows were added. */
  constructor(
    readonly query: Query,
    readonly mayMove: () => boolean,
  ) {}

  /** Returns how to stop. */
  start(): () => void {
    const stop = keepCurrent(() => view.value?.rows, () => this.#inTurn(() => this.#refresh()));
    return () => {
      this.#stopped = true;
      stop();
    };
  }

  older(): void {
    if (this.readingOlder.value) return;
    this.readingOlder.value = true;
    void this.#inTurn(async () => {
      const asked = this.shown.value;
      if (!asked) return;
      const before = edges(asked);
      const { rows, found } = await this.#ask({ before });
      const shown = this.shown.value;
      if (!shown || JSON.stringify(edges(shown)) !== JSON.stringify(before)) return;
      this.shown.value = { ...shown, rows: [...shown.rows, ...rows].sort(newestFirst), more: found > rows.length };
    }).finally(() => (this.readingOlder.value = false));
  }

  showFresh(): void {
    const shown = this.shown.value;
    if (!shown?.fresh) return;
    const { rows: added, found, progress } = shown.fresh;
    const hasGap = found > added.length;
    const all = [...added, ...(hasGap ? [] : shown.rows)].sort(newestFirst);
    const rows = all.slice(0, Math.max(PAGE_ROWS, shown.rows.length));
    this.shown.value = { ...shown, rows, progress, more: shown.more || hasGap || rows.length < all.length, fresh: undefined };
  }

  async #refresh(): Promise<void> {
    const since = this.shown.value?.progress;
    const page = await this.#ask({ since });
    const shown = this.shown.value;
    if (!shown) {
      this.shown.value = { ...page, more: page.found > page.rows.length };
      return;
    }
    if (shown.progress !== since) return this.#refresh();
    const ended = new Map(page.known.map((row) => [keyOf(row), row]));
    const rows = shown.rows.map((row) => ended.get(keyOf(row)) ?? row);
    // A call may match only now that it has ended.
    const oldest = shown.more ? edges(shown) : {};
    const late = page.known.filter((row) => row.seq > (oldest[row.chain] ?? 0) && !rows.includes(row));
    const fresh = { rows: [...page.rows, ...late], found: page.found + late.length, progress: page.progress };
    this.shown.value = { ...shown, rows, fresh, archived: page.archived, warnings: page.warnings };
    if (fresh.found === 0 || rows.length === 0 || this.mayMove()) this.showFresh();
  }

  async #ask(part: object): Promise<Page<R>> {
    for (;;) {
      try {
        return (await request("journal", { ...this.query, ...part })) as Page<R>;
      } catch (error) {
        if (this.#stopped || !isRefusal(error, OVERTAKEN)) throw error;
      }
    }
  }

  /** The server ends a search when the next one comes, so they take turns. */
  #inTurn(work: () => Promise<void>): Promise<unknown> {
    const done = this.#turn.then(() => (this.#stopped ? undefined : work()));
    this.#turn = done.then(() => (this.problem.value = ""), (error: unknown) => (this.problem.value = sentence(error)));
    return this.#turn;
  }
}
