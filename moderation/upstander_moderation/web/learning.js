// What the model has learnt from decisions, and teaching it a word by examples.

import { messageText } from "./card.js";
import { byId, counted, element, figure, renew } from "./dom.js";
import { attempt, say } from "./notices.js";
import { call } from "./service.js";
import { veiled } from "./veil.js";

const ACTIONS = { allow: "Allowed", review: "Review", flag: "Flagged" };

const form = byId("teach");
const percent = (share) => `${Math.round(100 * share)}%`;

function learnt({ learnt_from, effect, set_aside, problem }) {
  const examples = effect?.examples ? `, with ${counted(effect.examples, "example")} that moderators gave` : "";
  return [
    learnt_from
      ? `The model has learnt from ${counted(learnt_from, "decision")}${examples}.`
      : !problem && "The model is as it came. It learns from your decisions, once they improve it.",
    effect?.recent &&
      `Of ${counted(effect.recent, "recent message")}, it queues ${figure(effect.now_queued)} that it used to allow, and allows ${figure(effect.now_allowed)} that it used to queue.`,
    set_aside && `A lead has set aside ${counted(set_aside, "decision")}.`,
    problem,
  ];
}

function limited({ per_day, unseen }) {
  if (!per_day) return "";
  const estimate =
    unseen === null
      ? "After 100 messages, this will say how much abuse that leaves unseen."
      : `That is likely to leave about ${percent(Math.round(20 * unseen) / 20)} of abuse unseen. This is the model's own estimate, if one message in twenty is abuse. The sample below tests it.`;
  return `The queue is held to about ${counted(per_day, "item")} a day. Danger and reports always pass. ${estimate}`;
}

export async function showLearning({ lead }) {
  const progress = await call("GET", "review/learning");
  const figures = Object.entries(progress.effect?.figures ?? {});
  const row = ([name, both]) =>
    element("tr", {}, element("th", { scope: "row" }, name[0].toUpperCase() + name.slice(1)), ...both.map((share) => element("td", {}, percent(share))));
  renew(byId("learnt"), progress, () => [learnt(progress).filter(Boolean).join(" ")]);
  renew(byId("figures"), figures, () => figures.map(row));
  byId("checked").hidden = !figures.length;
  byId("unlearn").hidden = !(lead && progress.effect);
  byId("relearn").hidden = !(lead && progress.set_aside);
  Object.assign(byId("workload"), { hidden: !progress.per_day, textContent: limited(progress) });
}

function examples() {
  const texts = form.elements.texts.value.split("\n").filter((line) => line.trim());
  return { texts, harmful: form.elements.side.value === "harmful" };
}

function change({ text, before, after }) {
  const badge = (action) => element("span", { className: `badge ${action}` }, ACTIONS[action]);
  return element("li", {}, element("p", { className: "quiet" }, badge(before), " becomes ", badge(after)), veiled(messageText(text)));
}

function clearPreview() {
  byId("preview").replaceChildren();
  byId("give").hidden = true;
}

async function preview() {
  const asked = examples();
  clearPreview();
  say("Trying these examples…");
  const found = await call("POST", "review/examples/preview", asked).finally(() => say(""));
  if (JSON.stringify(asked) !== JSON.stringify(examples())) return;
  const right = found.examples.filter(({ after }) => (after !== "allow") === asked.harmful).length;
  const words = [
    `It would ${asked.harmful ? "queue" : "allow"} ${figure(right)} of your ${counted(found.examples.length, "example")}.`,
    `${figure(found.changed)} of ${counted(found.read, "recent message")} would change.`,
    found.changed > found.changes.length ? `These are the latest ${found.changes.length}.` : "",
  ];
  byId("preview").append(element("p", { role: "status" }, words.join(" ")), element("ol", { className: "lines" }, ...found.changes.map(change)));
  byId("give").hidden = false;
}

async function give() {
  await call("POST", "review/examples", examples());
  form.reset();
  clearPreview();
  form.elements.texts.focus();
  say("Saved. The model takes them up within a minute.");
}

async function undo(undone) {
  await call("POST", "review/learning", { undone });
  byId("learning-view").focus();
  say(undone ? "Undone within a minute. The corrections are kept, and later decisions teach it again." : "It will learn from them again within a minute.");
}

form.onsubmit = attempt(preview, "teach");
form.oninput = clearPreview;
byId("give").onclick = attempt(give, "teach");
byId("unlearn").onclick = attempt(() => undo(true), "unlearn");
byId("relearn").onclick = attempt(() => undo(false), "unlearn");
