// The frame of every journal: its search, its table, and the buttons for newer and older rows.

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";

import { Badge, Empty, Heading, Table, clock, counted } from "./parts";
import { go, place, setSearch } from "./place";
import { Reader, type Shown } from "./reader";
import { current } from "./screens";
import type { Row } from "./types";

const TYPING_MS = 250;

interface JournalProps<R> {
  title: string;
  /** What one row is, and the `sp journal` that lists them. */
  noun: string;
  command: string;
  table: string;
  columns: string[];
  row: (row: R) => VNode;
  /** Whether a row counts as a `noun`. */
  counts?: (row: R) => boolean;
  nothing: VNode;
  above?: VNode;
}

/** The mark on a row that anyone who can write the log could have written. */
export const Keyless = ({ of }: { of: Row }): VNode | null => (of.keyless ? <Badge tone="warn">keyless</Badge> : null);

/** In a cluster, the replica that wrote a row. */
export const Replica = ({ of }: { of: Row }): VNode | null => (of.replica ? <small class="profile" title="Replica">{of.replica}</small> : null);

export function Line({ open, children }: { open?: () => void; children: ComponentChildren }): VNode {
  const press = (event: KeyboardEvent): void => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    open?.();
  };
  // Selecting text also ends with a click.
  const click = (): void => { if (getSelection()?.isCollapsed !== false) open?.(); };
  return <tr class={open ? "stop opens" : "stop"} tabIndex={0} onClick={click} onKeyDown={press}>{children}</tr>;
}

export function Journal<R extends Row>({ title, noun, command, table, columns, row, counts = () => true, nothing, above }: JournalProps<R>): VNode {
  const [screen, { search = "", until }] = [current(), place.value];
  const body = useRef<HTMLDivElement>(null);
  const mayMove = (): boolean => scrollY === 0 && !body.current?.matches(":hover, :focus-within") && !document.querySelector("dialog");
  const reader = useMemo(
    () => new Reader<R>({ journal: screen, search, until: until === undefined ? undefined : new Date(until).toISOString() }, mayMove),
    [screen, search.trim(), until],
  );
  // The last result stays while the next is searched for.
  const last = useRef<Shown<R> | null>(null);
  useEffect(() => {
    let stop: (() => void) | undefined;
    const typing = setTimeout(() => (stop = reader.start()), last.current ? TYPING_MS : 0);
    return () => {
      clearTimeout(typing);
      stop?.();
    };
  }, [reader]);
  const [problem, fresh] = [reader.problem.value, reader.shown.value?.fresh];
  const isWorking = !reader.shown.value && !problem;
  const shown = (last.current = reader.shown.value ?? last.current);
  const freshCalls = fresh ? fresh.found - fresh.rows.filter((it) => !counts(it)).length : 0;
  const showFresh = (): void => {
    reader.showFresh();
    scrollTo(0, 0);
  };
  const isNarrowed = search.trim() !== "" || until !== undefined;
  const isEmpty = shown && !shown.more && (isNarrowed ? shown.rows.length === 0 : !shown.rows.some(counts));
  const archive = shown && shown.archived > 0 && (
    <>The log&apos;s first {counted(shown.archived, "row")} are archived. Read them with <code>sp journal {command} --archive DIR</code>.</>
  );
  return (
    <>
      <Heading title={title}>
        <span class="dim grow" role="status">{isWorking && (isNarrowed ? "Searching…" : "Reading…")}</span>
        <input
          type="search"
          aria-label={`Search ${title}`}
          placeholder="Search  /"
          value={search}
          onInput={(event) => { setSearch(event.currentTarget.value); }}
          onKeyDown={(event) => {
            if (event.key !== "Escape" && event.key !== "Enter") return;
            event.preventDefault();
            event.currentTarget.blur();
          }}
        />
      </Heading>
      {above}
      {until !== undefined && (
        <p class="notice">Up to {clock(until)}. <button type="button" onClick={() => { go({ screen, search }); }}>Show the newest</button></p>
      )}
      {problem && <p class="problem" role="alert">{problem}</p>}
      {shown && shown.unreadable > 0 && <p class="banner">Left out: {counted(shown.unreadable, "row")}, damaged or from another vault.</p>}
      {shown?.warnings.map((warning) => <p key={warning} class="banner">Warning: {warning}.</p>)}
      <div class="fresh">
        {fresh && <button type="button" class="primary" onClick={showFresh}>{freshCalls > 0 ? counted(freshCalls, `new ${noun}`) : counted(fresh.found, "new row")}</button>}
      </div>
      <div ref={body} aria-busy={isWorking}>
        {isEmpty && isNarrowed && <Empty title="Nothing matches">A row must hold every word. Put a phrase in double quotes. {archive}</Empty>}
        {isEmpty && !isNarrowed && (archive ? <Empty title={`No ${noun}s since the archive`}>{archive}</Empty> : nothing)}
        {shown && !isEmpty && (
          <>
            <Table name={table} columns={columns}>{shown.rows.map(row)}</Table>
            <footer>
              {shown.more ? (
                <button type="button" aria-busy={reader.readingOlder.value} onClick={() => { reader.older(); }}>Show older</button>
              ) : (
                <p class="dim">{archive}</p>
              )}
            </footer>
          </>
        )}
      </div>
    </>
  );
}
