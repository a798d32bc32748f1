// Changes on their way to the service, in the order in which they were made. Each stays in the
// browser's storage until it is answered, so that no outage, reload, sign-out or closed tab loses
// one. None holds a message's text, and sending one twice does no harm.

import { counted, pause } from "./dom.js";
import { complain, withdraw } from "./notices.js";
import { call } from "./service.js";

const RETRY_SECONDS = 2;

const waiters = new Map();
let prefix = null;
let sending = null;
let lastMade = 0;
let onSent = null;

export const unique = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/** This moderator's, from every tab, oldest first. */
export const pending = () =>
  Object.keys(localStorage)
    .filter((key) => key.startsWith(prefix))
    .map((key) => JSON.parse(localStorage[key]))
    .sort((a, b) => a.made - b.made);

/** `change` has a `kind`, `path` and `body`, the `item` or `correction` that it is about, and may
 * have a `delay` in seconds. The promise gives the answer, or null if it was refused or cancelled.
 */
export function post({ delay = 0, ...change }) {
  const key = prefix + unique();
  lastMade = Math.max(Date.now(), lastMade + 1);
  localStorage[key] = JSON.stringify({ ...change, key, made: lastMade, due: delay && Date.now() + 1000 * delay });
  const answer = new Promise((resolve) => waiters.set(key, resolve));
  if (delay) pause(delay + 0.1).then(flush);
  else flush();
  return Object.assign(answer, { cancel: () => finish(key, null) });
}

function finish(key, answer) {
  delete localStorage[key];
  waiters.get(key)?.(answer);
  waiters.delete(key);
}

function flush() {
  const next = () => pending().find(({ due }) => due <= Date.now());
  const sendAll = async () => {
    for (let change; (change = next()); ) {
      const answer = await deliver(change);
      if (answer !== undefined) finish(change.key, answer);
    }
    withdraw("unsent");
  };
  sending ??= sendAll().finally(() => {
    sending = null;
    if (next()) flush();
    else onSent();
  });
}

/** Undefined if it is to be tried again. */
async function deliver({ kind, path, body, item, correction }) {
  const topic = item ? `item ${item}` : `correction ${correction}`;
  try {
    const answer = await call(kind === "delete" ? "DELETE" : "POST", path, body, { keepalive: true });
    withdraw(topic);
    return answer;
  } catch (error) {
    if (error.unanswered || error.status === 503) {
      const cause = error.unanswered ? "" : `: ${error.message.replace(/\.$/, "")}`;
      const words = `${counted(pending().length, "change")} not saved yet${cause}. This browser keeps trying.`;
      complain(new Error(words), "unsent");
      await pause(RETRY_SECONDS);
      return undefined;
    }
    // Either was done already, by an earlier try or by someone else.
    if (kind === "undo" && error.item?.history.at(-1)?.kind === "undone") return error.item;
    if (kind === "delete" && error.status === 404) return {};
    complain(new Error(`${kind === "undo" ? "Not undone" : "Not saved"}: ${topic}: ${error.message}`), topic);
    return null;
  }
}

/** Sends at once what was being held back. Returns how many are still unsent after a short wait. */
export async function drain() {
  for (const change of pending()) localStorage[change.key] = JSON.stringify({ ...change, due: 0 });
  flush();
  await Promise.race([sending, pause(RETRY_SECONDS)]);
  return pending().length;
}

export function openOutbox(moderator, sent) {
  [prefix, onSent] = [`outbox/${moderator}/`, sent];
  // Another tab may be the one that gets a change through.
  addEventListener("storage", ({ key, newValue }) => key?.startsWith(prefix) && !newValue && finish(key, {}));
  addEventListener("pagehide", drain);
  addEventListener("beforeunload", (event) => {
    if (sessionStorage.moderator && pending().some(({ due }) => !due)) event.preventDefault();
  });
  if (pending().length) drain();
}
