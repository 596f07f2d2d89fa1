// Makes a click meet what was aimed at. What has ended keeps its place while the owner is at work,
// and a button that has just moved or appeared takes no click.

import { options } from "preact";
import type { ComponentChildren, VNode } from "preact";
import { useRef } from "preact/hooks";

import { now } from "./live";
import { notify } from "./notices";

/** `CARD_READING_TIME` */
export const READING_MS = 500;
/** What has ended goes once the owner has left the page alone for this long, or once there are so many. */
const LINGER_MS = 3000;
const LINGERING = 50;
const MOVED_PX = 4;

let [lastInput, lastPress] = [0, ""];
const timers = new WeakMap<Element, number>();

const positions = (): Map<Element, DOMRect> =>
  new Map([...document.querySelectorAll("[data-answer]")].map((button) => [button, button.getBoundingClientRect()]));

/** Every change of the page goes through Preact's queue, so this sees each move, and no scrolling. */
export function watchMoves(): void {
  for (const type of ["pointermove", "pointerdown", "keydown", "wheel"]) {
    addEventListener(type, () => (lastInput = performance.now()), { capture: true, passive: true });
  }
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, () => (lastPress = type), { capture: true });
  options.debounceRendering = (render) => {
    queueMicrotask(() => {
      const before = positions();
      render();
      for (const [button, { x, y }] of positions()) {
        const was = before.get(button);
        if (was && Math.hypot(was.x - x, was.y - y) < MOVED_PX) continue;
        button.ariaDisabled = "true";
        clearTimeout(timers.get(button));
        timers.set(button, setTimeout(() => (button.ariaDisabled = null), READING_MS));
      }
    });
  };
}

/** Whether `j` and `k` would go on from the element with this id. */
export const isCursor = (id: string): boolean => lastPress === "keydown" && document.activeElement?.id === id;

interface AnswerProps {
  /** How a refusal begins, such as "Not denied: POST /refunds." */
  unanswered: string;
  press: () => void;
  class?: string;
  children: ComponentChildren;
}

export function AnswerButton({ unanswered, press, children, ...rest }: AnswerProps): VNode {
  const click = (event: MouseEvent): void => {
    const button = event.currentTarget as HTMLElement;
    if (button.ariaDisabled) notify(`${unanswered} It had only just come to that place. Look, and press again.`, "bad");
    else press();
  };
  return <button type="button" data-answer onClick={click} {...rest}>{children}</button>;
}

type Test<T> = (item: T) => boolean;

/**
 * `items` in the order in which they came, with those that ended a moment ago or that `stays` keeps.
 * With `only`, any other that has ended goes at once.
 */
export function useLingering<T>(items: T[], id: (item: T) => string, stays?: Test<T>, only?: Test<T>): [item: T, ended: boolean][] {
  const kept = useRef(new Map<string, { item: T; ended?: number }>()).current;
  const [time, present] = [now.value, new Set(items.map(id))];
  for (const item of items) kept.set(id(item), { item });
  const isAiming = items.length > 0 && document.querySelector("[data-answer]:hover") !== null;
  const isAtWork = isAiming || time - lastInput < LINGER_MS;
  for (const [key, entry] of kept) {
    if (present.has(key)) continue;
    entry.ended ??= time;
    const isRecent = kept.size - present.size <= LINGERING && (isAtWork || time - entry.ended < LINGER_MS);
    if (!(only?.(entry.item) ?? (isRecent || stays?.(entry.item)))) kept.delete(key);
  }
  return [...kept.values()].map(({ item, ended }) => [item, ended !== undefined]);
}

/** The part of the window that the header leaves free. */
function sight(): { top: number; bottom: number } {
  return { top: Math.max(0, document.querySelector("header")?.getBoundingClientRect().bottom ?? 0), bottom: innerHeight };
}

/** How much of `element` is in sight, from 0 to 1. One that fills the window counts as whole. */
export function inSight(element: Element | null | undefined): number {
  const [box, { top, bottom }] = [element?.getBoundingClientRect(), sight()];
  if (!box?.height) return 0;
  return Math.max(0, Math.min(box.bottom, bottom) - Math.max(box.top, top)) / Math.min(box.height, bottom - top);
}

/** Moves the focus among the screen's cards or rows, starting with the first in sight. */
export function step(by: 1 | -1): void {
  const stops = [...document.querySelectorAll<HTMLElement>(".stop")].filter((stop) => stop.offsetParent);
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  const next = at < 0 ? (stops.find((stop) => inSight(stop) > 0) ?? stops[0]) : stops[at + by];
  if (!next) return;
  const { top, bottom } = sight();
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: next.offsetHeight > bottom - top ? "start" : "nearest" });
}
