// One item, with who wrote it, its thread, and what can be done about it.

import { button, counted, duration, element, moment, spoken } from "./dom.js";
import { attempt } from "./notices.js";
import { call } from "./service.js";
import { veiled } from "./veil.js";

const ACTIONS = { flag: "Flag", review: "Review", allow: "Allow" };
const DANGERS = { threat: "Threat", self_harm: "Self-harm" };

let made = 0;

export const isWaiting = ({ status }) => status === "open" || status === "sample";

/** The sample is a check on the model, which its highlights would sway. */
export const isExplained = ({ status }) => status === "open";

/** A link that shows the queue through a filter. */
export const filterLink = (filter, words, className = "") =>
  element("a", { href: `#queue?${new URLSearchParams(filter)}`, className }, element("bdi", {}, words));

export const extent = ({ messages, authors, first, last }) =>
  `${counted(messages, "message")}${authors ? ` from ${counted(authors, "author")}` : ""} in ${duration(first, last)}`;

export const messageText = (text) =>
  // A long message scrolls, which a keyboard can do only if it can reach it.
  element("p", { className: "message", dir: "auto", ...(/(.{400}|(\n.*){9})/s.test(text) && { tabIndex: 0 }) }, text);

/** `desk` has the page's `setup`, and `decide` and `undo`. */
export function card(item, desk) {
  const id = `card-${made++}`;
  const content = element(
    "div",
    {},
    messageText(item.message),
    element("p", { className: "drivers quiet" }, isExplained(item) && "Weighing the words…"),
  );
  const body = item.verdict.action === "allow" && !item.dangers.length ? content : veiled(content);
  const title = heading(item, desk.setup);
  [title.id, body.id] = [`${id}-verdict`, `${id}-body`];
  const node = element(
    "li",
    { className: "card", tabIndex: -1 },
    title,
    element("p", { className: "pattern" }),
    body,
    origin(item),
    item.thread && thread(item),
    history(item),
    choices(item, desk),
  );
  node.setAttribute("aria-labelledby", title.id);
  node.setAttribute("aria-describedby", body.id);
  showPattern(node, item);
  return node;
}

/** It changes while a card is on the page, as more messages come and others are cleared. */
export function showPattern(node, { pattern, status }) {
  const line = node.querySelector(".pattern");
  const key = JSON.stringify(pattern);
  if (line.dataset.key === key) return;
  line.dataset.key = key;
  line.hidden = !pattern;
  if (!pattern) return;
  const target = filterLink({ target: pattern.target, status }, pattern.target_name ?? pattern.target);
  line.replaceChildren("Aimed at ", target, ` again and again: ${extent(pattern)}.`);
}

function heading({ verdict, suggested, dangers, label, status }, { harmless }) {
  let words = spoken(label ?? suggested);
  if (status === "dismissed") words = "dismissed";
  else if (!label && harmless.includes(suggested) && dangers.includes("self_harm")) words = "may need help";
  else if (!label && !harmless.includes(suggested) && !verdict.flagged) words = `possibly ${words}`;
  const action = dangers.length && !verdict.flagged ? "review" : verdict.action;
  return element(
    "div",
    { className: "verdict" },
    isWaiting({ status }) && element("span", { className: `badge ${action}` }, ACTIONS[action]),
    element("h3", {}, words),
    ...dangers.map((name) => element("span", { className: "badge urgent" }, DANGERS[name])),
    !verdict.in_language && element("span", { className: "note" }, "The model may not know this language"),
    element("span", { className: "harm quiet" }, `Harm ${verdict.harm.toFixed(2)}`),
  );
}

function origin({ id, author, author_name, target, thread, url, written, status }) {
  const part = (words, name, value, shown) =>
    value && element("span", {}, words, filterLink({ [name]: value, status }, shown ?? value));
  // Any other kind of address could run a script.
  const linked = /^https?:\/\//i.test(url);
  return element(
    "p",
    { className: "origin quiet" },
    part("From ", "author", author, author_name),
    part("To ", "target", target),
    part("In ", "thread", thread),
    moment(written),
    linked && element("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the post"),
    element("span", {}, `Item ${id}`),
  );
}

function thread(item) {
  const lines = element("ol", { className: "lines" });
  const line = ({ author, text, written, action }) =>
    element(
      "li",
      {},
      element("p", { className: "origin quiet" }, author && element("bdi", {}, author), moment(written)),
      action === "allow" ? messageText(text) : veiled(messageText(text)),
    );
  const load = async () => {
    if (!details.open) return;
    const { before, after } = await call("GET", `v1/queue/${item.id}/thread`);
    const alone = before.length + after.length ? "" : ", and nothing else of its thread is kept";
    const itself = element("li", { className: "itself quiet" }, `This message${alone}`);
    lines.replaceChildren(...before.map(line), itself, ...after.map(line));
  };
  const summary = element("summary", { ariaKeyShortcuts: "T" }, "The thread around it");
  const details = element("details", { ontoggle: attempt(load, "thread") }, summary, lines);
  return details;
}

function history(item) {
  const entry = ({ kind, label, moderator, time }) =>
    element(
      "li",
      {},
      label ? `Decided as ${spoken(label)}` : kind === "undone" ? "Undone" : "Dismissed",
      ` by ${moderator}, `,
      moment(time),
    );
  return item.history.length && element("ol", { className: "history quiet" }, ...item.history.map(entry));
}

function choices(item, { setup, decide, undo }) {
  if (!isWaiting(item)) {
    const mine = item.history.at(-1).moderator === setup.moderator;
    return mine && element("div", { className: "choices" }, button("Undo this", () => undo(item)));
  }
  const keyed = (key, node) => {
    node.ariaKeyShortcuts = key;
    node.prepend(element("kbd", { ariaHidden: true }, key));
    return node;
  };
  const choice = (label, index) => {
    const confirms = label === item.suggested;
    const words = confirms ? `Confirm ${spoken(label)}` : spoken(label);
    const node = button(words, () => decide(item, label), confirms ? "primary" : "");
    if (!confirms) node.ariaLabel = `Correct to ${words}`;
    return index < 9 ? keyed(String(index + 1), node) : node;
  };
  return element(
    "div",
    { className: "choices", role: "group", ariaLabel: "The right label" },
    ...setup.labels.map(choice),
    keyed("D", button("Dismiss", () => decide(item), "last")),
  );
}
