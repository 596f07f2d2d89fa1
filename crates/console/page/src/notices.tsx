// Short messages that say what came of something that the owner did.

import { signal } from "@preact/signals";
import type { VNode } from "preact";

const SHOWN_MS = { good: 4000, bad: 10_000 };

const notices = signal<{ id: number; text: string; tone: "good" | "bad" }[]>([]);
let count = 0;

/** Replaces any earlier good news, which could be taken for this. A failure stays for its time. */
export function notify(text: string, tone: "good" | "bad" = "good"): void {
  const id = ++count;
  const others = notices.value.filter((notice) => notice.tone === "bad" && notice.text !== text);
  notices.value = [...others.slice(-2), { id, text, tone }];
  setTimeout(() => (notices.value = notices.value.filter((notice) => notice.id !== id)), SHOWN_MS[tone]);
}

export function notifyStored(done: string, warning: string | null): void {
  if (warning) notify(`${done} ${warning}.`, "bad");
  else notify(done);
}

export function sentence(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

/** Runs `work`, and shows why if it fails. */
export function attempt(work: () => Promise<unknown>): void {
  work().catch((error: unknown) => { notify(sentence(error), "bad"); });
}

export const Notices = (): VNode => (
  <div class="notices" role="status">
    {notices.value.map(({ id, text, tone }) => (
      <p key={id} class={tone}>{text}</p>
    ))}
  </div>
);
