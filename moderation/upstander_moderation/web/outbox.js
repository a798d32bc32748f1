// Decisions on their way. Each is sent at once, and remembered until the service has answered it,
// so that neither a reload nor a broken connection loses one. None holds a message's text.

import { pause } from "./dom.js";
import { complain, withdraw } from "./notices.js";
import { call } from "./service.js";

const RETRY_SECONDS = 2;
const MOST_UNDONE = 100;
// What a proxy says when the service did not answer it, though it may have acted.
const UNANSWERED = [undefined, 502, 504];

const recall = (name) => JSON.parse(sessionStorage[name] ?? "[]");
const revise = (name, change) => (sessionStorage[name] = JSON.stringify(change(recall(name))));
const drop = (name, { request_id }) =>
  revise(name, (all) => all.filter((other) => other.request_id !== request_id));

const flying = new Map();

export const unique = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

export const isSaving = (item) => flying.has(item.id);

export const canUndo = () => recall("decided").length > 0;

async function deliver(decision) {
  const { id, ...body } = decision;
  const path = `v1/queue/${id}/${body.label ? "decision" : "dismissal"}`;
  try {
    for (;;) {
      try {
        return await call("POST", path, body, { keepalive: true });
      } catch (error) {
        if (!UNANSWERED.includes(error.status)) throw error;
        complain(new Error("Decisions are not saved yet. Keep this page open, and it will retry."), "unsent");
        await pause(RETRY_SECONDS);
      }
    }
  } catch (error) {
    drop("decided", decision);
    const words = error.item || error.status === 404 ? "Not saved" : "Not saved, so it still waits";
    complain(new Error(`${words}: item ${id}: ${error.message}`), `item ${id}`);
    return null;
  } finally {
    drop("unsent", decision);
    flying.delete(id);
    if (!flying.size) withdraw("unsent");
  }
}

function launch(decision) {
  flying.set(decision.id, deliver(decision));
  return flying.get(decision.id);
}

/** The decided item, or null if that failed, which is then shown. With no label it is dismissed. */
export async function decide(item, label) {
  const decision = { id: item.id, label, request_id: unique() };
  revise("unsent", (all) => [...all, decision]);
  revise("decided", (all) => [...all, decision].slice(-MOST_UNDONE));
  const saved = await launch(decision);
  if (saved) withdraw(`item ${item.id}`);
  return saved;
}

/** Takes back this page's last decision, or else the moderator's own on `item`. */
export async function undo(item) {
  const last = recall("decided").findLast(({ id }) => id === (item?.id ?? id));
  if (!last && !item) return null;
  const { id, request_id } = last ?? item;
  if (last) drop("decided", last);
  if ((await flying.get(id)) === null) return null;
  return call("POST", `v1/queue/${id}/undo`, { request_id }).catch((error) => {
    if (last && ![404, 409].includes(error.status)) revise("decided", (all) => [...all, last]);
    throw new Error(`Not undone: item ${id}: ${error.message}`);
  });
}

export const resend = () => recall("unsent").forEach(launch);
