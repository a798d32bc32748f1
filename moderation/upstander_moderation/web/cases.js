// For leads: the cases, erasing a person, and the record of both.

import { card } from "./card.js";
import { button, byId, counted, element, moment } from "./dom.js";
import { attempt, say } from "./notices.js";
import { call, download } from "./service.js";

const title = ({ id, subject, source }) => [`Case ${id}`, subject && ": ", subject && element("bdi", {}, subject), source && ` on ${source}`];

const note = ({ moderator, time, text, item }) =>
  element(
    "li",
    {},
    element("p", { className: "origin quiet" }, element("bdi", {}, moderator), moment(time), element("a", { href: `#item/${item}` }, `Item ${item}`)),
    element("p", { className: "message", dir: "auto" }, text),
  );

function summary(found, ...actions) {
  return element(
    "li",
    { className: "card" },
    element(
      "div",
      { className: "verdict" },
      element("h3", { className: "name" }, element("a", { href: `#cases/${found.id}` }, ...title(found))),
      element("span", { className: "harm quiet" }, `${counted(found.messages, "message")}, opened `, moment(found.opened)),
    ),
    element("ol", { className: "lines" }, ...found.notes.map(note)),
    actions.length && element("div", { className: "buttons" }, ...actions),
  );
}

async function close(id) {
  if (!confirm(`Close case ${id}? Its notes are deleted, and its messages will expire. Export it first if you need it.`)) return;
  await call("DELETE", `v1/cases/${id}`);
  location.hash = "#cases";
}

async function showRecord() {
  const { entries } = await call("GET", "v1/audit");
  const entry = ({ time, moderator, event, detail }) => element("li", {}, moment(time), ` ${moderator} ${event}: ${detail}`);
  byId("record").replaceChildren(...entries.map(entry));
}

/** Reading is recorded, so this view is never refreshed unasked. */
export async function showCases(id, setup) {
  if (id) {
    const found = await call("GET", `v1/cases/${id}`);
    const save = attempt(() => download(`v1/cases/${id}/export`, `case-${id}.html`), "case");
    const actions = [button("Export as one page", save), button("Close the case", attempt(() => close(id), "case"), "danger")];
    byId("cases").replaceChildren(summary(found, ...actions), ...found.items.map((item) => card(item, setup)));
  } else {
    byId("cases").replaceChildren(...(await call("GET", "v1/cases")).cases.map((found) => summary(found)));
  }
  byId("no-cases").hidden = byId("cases").children.length > 0;
  byId("lead-tools").hidden = Boolean(id);
  if (byId("recorded").open) await showRecord();
}

async function erase({ target: form }) {
  const { author, source } = Object.fromEntries(new FormData(form));
  if (!confirm(`Erase all that ${author} wrote? This cannot be undone.`)) return;
  const request = { author, source: source || null };
  let { messages, corrections, cases } = await call("POST", "v1/erasures", request);
  if (cases && confirm(`These cases hold messages of theirs: ${cases.join(", ")}. Erase those too?`)) {
    messages += (await call("POST", "v1/erasures", { ...request, cases: true })).messages;
    cases = null;
  }
  form.reset();
  await showCases();
  const kept = cases ? ` Cases that still hold some: ${cases.join(", ")}.` : "";
  say(`Erased ${counted(messages, "message")} and ${counted(corrections, "correction")}.${kept}`);
}

byId("erase").onsubmit = attempt(erase, "erase");
byId("recorded").ontoggle = attempt(showRecord, "record");
