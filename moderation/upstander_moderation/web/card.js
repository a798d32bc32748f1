// One item, with who wrote it, what came with it, and what can be done about it.

import { button, counted, duration, element, figure, moment, renew, spoken } from "./dom.js";
import { attempt } from "./notices.js";
import { call } from "./service.js";
import { veiled } from "./veil.js";

export const NEEDS_HELP = "needs_help";

const ACTIONS = { flag: "Flag", review: "Review", allow: "Allow" };
const DANGERS = { threat: "Threat", self_harm: "Self-harm", at_risk: "At risk" };
const HISTORY = {
  dismissed: "Dismissed",
  escalated: "Escalated",
  undone: "Undone",
  edited: "Reopened after an edit",
  reported: "Reopened after a report",
  deleted: "Closed, since the post was deleted",
};

let made = 0;

export const isWaiting = ({ status }) => ["open", "sample", "escalated"].includes(status);

/** Only an accusation is explained. The sample is a check on the model, which highlights would sway. */
export const isExplained = (item) => item.status === "open" && (judged(item).verdict.accuses || judged(item).verdict.by_quotation);

/** The text and the verdict that a decision is about. */
export const judged = (item) => item.judged ?? item;

const isAtRisk = (item) => item.dangers.length > 0 && !judged(item).verdict.accuses;

/** What Enter does. It must never clear someone who is at risk. */
export const defaultLabel = (item) => (isAtRisk(item) ? NEEDS_HELP : item.suggested);

export const labelWords = (label, { harmless }) =>
  harmless.length === 1 && harmless[0] === label ? "harmless" : spoken(label);

/** A link that shows the queue through a filter. */
export function filterLink(filter, words, className = "") {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  return element("a", { href: `#queue?${query}`, className }, element("bdi", {}, words));
}

export const extent = ({ messages, authors, first, last }) =>
  `${counted(messages, "message")}${authors ? ` from ${counted(authors, "author")}` : ""} in ${duration(first, last)}`;

export const messageText = (text) =>
  // A long message scrolls, which a keyboard can do only if it can reach it.
  element("p", { className: "message", dir: "auto", ...(/(.{400}|(\n.*){9})/s.test(text) && { tabIndex: 0 }) }, text);

/** What a card must be made again for. The rest is kept up to date by `update`. */
export const versionOf = (item) => JSON.stringify([item.status, item.history.length, item.text, item.judged?.message]);

/** `deck` has `decide`, `escalate` and `undo`. Without one, the card can only be read. */
export function card(item, setup, deck) {
  const id = `card-${made++}`;
  const content = element(
    "div",
    {},
    messageText(judged(item).message),
    element("p", { className: "drivers quiet" }, deck && isExplained(item) && "Weighing the words…"),
  );
  const body = judged(item).verdict.action === "allow" && !item.reported ? content : veiled(content);
  const title = element("div", { className: "verdict" });
  [title.id, body.id] = [`${id}-verdict`, `${id}-body`];
  const node = element(
    "li",
    { className: "card", tabIndex: -1 },
    title,
    element("div", { className: "notes" }),
    body,
    origin(item),
    element("div", { className: "related" }),
    item.thread && thread(item),
    history(item, setup),
    deck && choices(item, setup, deck),
    deck && escalation(item, deck),
  );
  node.setAttribute("aria-labelledby", title.id);
  node.setAttribute("aria-describedby", body.id);
  update(node, item, setup, deck?.grouped);
  return node;
}

/** These change while a card is on the page, as more messages come and colleagues work. */
export function update(node, item, setup, grouped) {
  const { pattern, group, held_by, parts, replies, cause, dangers, reported, deleted, suggested } = item;
  const part = (name) => node.querySelector(`.${name}`);
  renew(part("verdict"), [dangers, reported, deleted, suggested, cause, item.case], () => heading(item, setup));
  renew(part("notes"), [pattern, group, held_by, cause], () => notes(item, setup, grouped));
  renew(part("related"), [parts, replies], () => related(item));
}

function heading(item, setup) {
  const { suggested, dangers, label, status } = item;
  const { verdict } = judged(item);
  let words = labelWords(label ?? suggested, setup);
  if (status === "dismissed") words = "dismissed";
  else if (!label && isAtRisk(item)) words = "may need help";
  else if (!label && item.cause === "reply") words = "a reply to someone at risk";
  else if (!label && !setup.harmless.includes(suggested) && !verdict.flagged) words = `possibly ${words}`;
  else if (!label && verdict.by_quotation) words = "quotes what may be abuse";
  else if (!label && verdict.action === "review" && !verdict.accuses) words = "may need help";
  const action = status === "open" && verdict.action === "allow" ? "review" : verdict.action;
  const note = (text) => element("span", { className: "note" }, text);
  return [
    isWaiting(item) && element("span", { className: `badge ${action}` }, ACTIONS[action]),
    element("h3", {}, words),
    ...dangers.map((name) => element("span", { className: "badge urgent" }, DANGERS[name] ?? spoken(name))),
    item.reported && element("span", { className: "badge review" }, "Reported"),
    item.deleted && note("The post was deleted"),
    item.case && note(`In case ${item.case}`),
    !verdict.in_language && note("The model may not know this language"),
    element("span", { className: "harm quiet" }, `Harm ${verdict.harm.toFixed(2)}`),
  ];
}

function notes({ pattern, group, held_by, cause, parts, reply_to, ...item }, setup, grouped) {
  const note = (...words) => element("p", { className: "pattern" }, ...words);
  const target = pattern && filterLink({ target: pattern.target, source: pattern.source, status: "any" }, pattern.target_name ?? pattern.target);
  const all = group && filterLink({ group: group.id }, counted(group.size, "message"));
  return [
    held_by && isWaiting(item) && note(held_by === setup.moderator ? "Another page may have this open." : `${held_by} has this open.`),
    cause === "pile-on" && note("A pile-on: many people wrote to one person. One decision covers it."),
    cause === "run" && note(`${counted(parts.length + 1, "message")} in a row, read as one.`),
    cause === "starter" && note("The starter would have queued this, and this site's model allowed it."),
    cause !== "run" && item.judged && note("It was edited afterwards. The decision is about these words."),
    reply_to && note("It follows ", element("a", { href: `#item/${reply_to}` }, `item ${reply_to}`), ", from someone at risk."),
    group &&
      note(
        "One of ",
        all,
        ` in a group${group.dangers ? `, ${figure(group.dangers)} of them danger` : ""}.`,
        grouped && " Your decision covers them all.",
      ),
    pattern && note("Aimed at ", target, ` again and again: ${extent(pattern)}.`),
  ];
}

function line({ author, text, written, action }) {
  return element(
    "li",
    {},
    element("p", { className: "origin quiet" }, author && element("bdi", {}, author), moment(written)),
    action === "allow" ? messageText(text) : veiled(messageText(text)),
  );
}

function related({ edits, parts, replies, cause, message, verdict, judged: earlier }) {
  const list = (title, lines) =>
    lines.length && element("div", {}, element("h4", { className: "quiet" }, title), element("ol", { className: "lines" }, ...lines));
  const now = edits.length && earlier && cause !== "run" ? [element("li", {}, verdict.action === "allow" ? messageText(message) : veiled(messageText(message)))] : [];
  return [
    list("Before it was edited", edits.map(({ until, ...edit }) => line({ ...edit, written: until }))),
    list("It now says", now),
    list("The others", cause === "run" ? [] : parts.map(line)),
    list("Replies", replies.map(line)),
  ];
}

function origin({ id, author, author_name, target, thread, source, url, written }) {
  const part = (words, name, value, shown) =>
    value && element("span", {}, words, filterLink({ [name]: value, source, status: "any" }, shown ?? value));
  // Any other kind of address could run a script.
  const linked = /^https?:\/\//i.test(url);
  return element(
    "p",
    { className: "origin quiet" },
    part("From ", "author", author, author_name),
    part("To ", "target", target),
    part("In ", "thread", thread),
    part("On ", "source", source),
    moment(written),
    linked && element("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open the post"),
    element("a", { href: `#item/${id}` }, `Item ${id}`),
  );
}

/** A `toggle` event loads it again, if it is open. */
function thread(item) {
  const lines = element("ol", { className: "lines" });
  const load = async () => {
    if (!details.open) return;
    const { before, after } = await call("GET", `v1/queue/${item.id}/thread`);
    const alone = before.length + after.length ? "" : ", and nothing else of its thread is kept";
    const itself = element("li", { className: "itself quiet" }, `This message${alone}`);
    renew(lines, [before, after], () => [...before.map(line), itself, ...after.map(line)]);
  };
  const summary = element("summary", { ariaKeyShortcuts: "T" }, "The thread around it");
  const details = element("details", { ontoggle: attempt(load, "thread") }, summary, lines);
  return details;
}

function history(item, setup) {
  const entry = ({ kind, label, moderator, time }) =>
    element("li", {}, label ? `Decided as ${labelWords(label, setup)}` : HISTORY[kind], moderator && ` by ${moderator}`, ", ", moment(time));
  return item.history.length && element("ol", { className: "history quiet" }, ...item.history.map(entry));
}

function keyed(key, node) {
  node.ariaKeyShortcuts = key;
  node.prepend(element("kbd", { ariaHidden: true }, key));
  return node;
}

function choices(item, setup, deck) {
  const escalate = keyed("E", button("Escalate", ({ target }) => askForNote(target.closest(".card"))));
  const last = item.history.findLast(({ kind }) => kind !== "undone");
  const own = last?.moderator === setup.moderator;
  const closed = !["open", "sample"].includes(item.status);
  const undo = closed && (own || setup.lead) && button(own ? "Undo this" : "Reopen", () => deck.undo(item));
  if (!isWaiting(item)) return element("div", { className: "choices" }, undo, escalate);
  const choice = (label, key) => {
    const confirms = label === defaultLabel(item);
    const name = labelWords(label, setup);
    const words = label === NEEDS_HELP ? "Needs help" : confirms ? `Confirm ${name}` : name;
    const node = button(words, () => deck.decide(item.id, label), confirms ? "primary" : "");
    if (!confirms && label !== NEEDS_HELP) node.ariaLabel = `Correct to ${words}`;
    return key ? keyed(key, node) : node;
  };
  return element(
    "div",
    { className: "choices", role: "group", ariaLabel: "What to do" },
    ...setup.labels.map((label, index) => choice(label, index < 9 && String(index + 1))),
    choice(NEEDS_HELP, "H"),
    escalate,
    undo,
    keyed("D", button("Dismiss", () => deck.decide(item.id, null), "last")),
  );
}

export function askForNote(node) {
  node.querySelector(".escalation").hidden = false;
  node.querySelector(".escalation textarea").focus();
}

function escalation(item, deck) {
  const note = element("textarea", { rows: 2, required: true, maxLength: 10_000, spellcheck: false, dir: "auto" });
  const close = () => {
    form.hidden = true;
    form.closest(".card").focus();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    close();
    deck.escalate(item.id, note.value);
  };
  const form = element(
    "form",
    { className: "escalation", hidden: true, onsubmit },
    element("label", {}, "What should the lead know?", note),
    element("div", { className: "choices" }, element("button", { className: "primary" }, "Send to a lead"), button("Cancel", close)),
  );
  form.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  return form;
}
