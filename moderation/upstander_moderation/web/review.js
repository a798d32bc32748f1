// The page's views, and keeping the one in sight up to date.

import { labelWords, NEEDS_HELP } from "./card.js";
import { showCases } from "./cases.js";
import { Corrections } from "./corrections.js";
import { Deck, release } from "./deck.js";
import { byId, counted, element, figure, pause } from "./dom.js";
import { acceptMessages } from "./intake.js";
import { showLearning } from "./learning.js";
import { attempt, complain, say, withdraw } from "./notices.js";
import { drain, openOutbox } from "./outbox.js";
import { showSummary } from "./overview.js";
import { showPatterns } from "./patterns.js";
import { call, signOut } from "./service.js";

const REFRESH_SECONDS = 5;
// After this the page only counts, so that someone who walks away holds nothing for long.
const IDLE_MS = 5 * 60_000;
const ONE_COLUMN = matchMedia("(max-width: 50rem)");

const setup = await firstSetup();
const filters = byId("filters");
const corrections = new Corrections(setup);
const queue = new Deck(byId("queue"), setup);
const sample = new Deck(byId("sample"), setup);
const refresh = attempt(async () => {
  const patterns = asked().view === "patterns" && showPatterns();
  const learning = ["learning", "overview"].includes(asked().view) && showLearning(setup);
  await Promise.all([queue.refresh(), sample.refresh(), patterns, learning, count()]);
  withdraw("view");
}, "refresh");

const views = {
  queue: async ({ filter, id }) => {
    for (const field of filters.elements) if (field.name) field.value = filter[field.name] ?? "";
    byId("people").open ||= Boolean(filter.author || filter.target || filter.thread || filter.outcome);
    byId("clear").hidden = Object.keys(filter).length === 0;
    byId("queue-empty").textContent = byId("clear").hidden
      ? "Nothing is waiting. Messages come from your platform, a paste or a file."
      : "Nothing matches these filters.";
    filters.elements.status.value ||= "open";
    const first = id && (await call("GET", `v1/queue/${id}`).catch((error) => complain(error, "gone")));
    await queue.show({ ...filter, status: filters.elements.status.value }, first && { ...first, held_by: null });
  },
  patterns: () => Promise.all([release(), showPatterns()]),
  overview: () => Promise.all([sample.show({ status: "sample" }), showLearning(setup)]),
  learning: () => Promise.all([release(), showLearning(setup)]),
  cases: ({ id }) => Promise.all([release(), showCases(id, setup)]),
  corrections: () => Promise.all([release(), corrections.show()]),
};

/** When a key or a button was last pressed, and when anything at all last moved. */
let active = performance.now();
let stirred = active;
let counting = null;

async function firstSetup() {
  for (;;) {
    try {
      const found = await call("GET", "review/setup");
      withdraw("setup");
      return found;
    } catch (error) {
      complain(error, "setup");
      await pause(REFRESH_SECONDS);
    }
  }
}

/** The address is #VIEW?FILTERS, #item/ID or #cases/ID. */
function asked() {
  const [, name, id, query] = location.hash.match(/^#?(\w*)(?:\/(\d+))?(?:\?(.*))?/);
  const given = [...new URLSearchParams(query)].filter(([key, value]) => value && filters.elements[key]);
  return { view: Object.hasOwn(views, name) ? name : "queue", id, filter: Object.fromEntries(given) };
}

/** The service may have taken up another model or calibration since the page was opened. */
function takeUp(latest, unread) {
  if (JSON.stringify(latest.labels) !== JSON.stringify(setup.labels)) {
    throw new Error("The model has new labels. Reload this page.");
  }
  const source = latest.calibrated ? "Calibrated on this site" : "Not calibrated on this site";
  const [review, flag] = [latest.review, latest.flag].map((harm) => harm.toFixed(2));
  byId("thresholds").textContent = `Model ${latest.model}. Review from harm ${review}, flag from ${flag}. ${source}.`;
  const notice = [
    latest.notice && `${latest.notice} This site's operator decides, with upstander models.`,
    unread &&
      latest.fetch_languages &&
      `Allowed unread, in a language that this model does not know: ${counted(unread, "message")}. To have such messages read, the operator runs: ${latest.fetch_languages}`,
  ].filter(Boolean).join(" ");
  if (byId("notice").textContent !== notice) byId("notice").textContent = notice;
}

/** One at a time, so that an older count never replaces a newer. */
function count() {
  const ask = async () => {
    const [summary, latest] = await Promise.all([call("GET", "v1/summary"), call("GET", "review/setup"), corrections.count()]);
    const { open, danger, cases, unread } = summary.backlog;
    byId("waiting").textContent = figure(open);
    byId("open-cases").textContent = cases ? figure(cases) : "";
    Object.assign(byId("danger"), { hidden: !danger, textContent: `Danger: ${figure(danger)}` });
    document.title = `${danger ? `(${figure(danger)}) ` : ""}Review · Upstander`;
    showSummary(summary, latest);
    takeUp(latest, unread);
  };
  return (counting = Promise.allSettled([counting]).then(ask));
}

async function open() {
  const { view, ...details } = asked();
  for (const name of Object.keys(views)) {
    byId(`${name}-view`).hidden = name !== view;
    byId(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  await views[view](details);
}

/** Keys in the queue decide, so the focus is never taken from someone who may be typing. */
function focusView() {
  if (document.activeElement.matches("textarea, select, input:not([type=file], [type=checkbox]), #filters button")) return;
  if (asked().view === "queue") queue.focus();
  else byId(`${asked().view}-view`).focus();
}

async function filter() {
  const given = [...new FormData(filters)].filter(([name, value]) => value && !(name === "status" && value === "open"));
  history.pushState(null, "", given.length ? `#queue?${new URLSearchParams(given)}` : "#queue");
  await open();
}

async function pasted({ id, status }) {
  history.pushState(null, "", `#item/${id}`);
  await open();
  // There the box is below the whole list, and its keyboard would cover the card.
  if (ONE_COLUMN.matches) queue.focus();
  say(status === "open" ? "Checked, and first in the queue." : `That message was ${status} before.`);
  await count();
}

/** Whoever has done anything else since the upload began is left where they are. */
async function uploaded(began) {
  await refresh();
  if (asked().view === "queue" && active <= began) focusView();
}

async function leave() {
  const unsent = await drain();
  const warning = `${counted(unsent, "change")} could not be saved yet. This browser will send them when you next sign in. Sign out?`;
  if (unsent && !confirm(warning)) return;
  await release();
  await signOut();
}

function stir({ type }) {
  const woken = performance.now() - stirred > IDLE_MS;
  stirred = performance.now();
  if (type !== "pointermove") active = stirred;
  if (woken) refresh();
}

async function keepFresh() {
  for (;;) {
    await (performance.now() - stirred < IDLE_MS ? refresh() : attempt(count, "refresh")());
    await pause(REFRESH_SECONDS);
  }
}

sessionStorage.moderator = setup.moderator;
byId("account").hidden = !sessionStorage.token;
byId("moderator").textContent = setup.moderator;
byId("to-cases").hidden = !setup.lead;
byId("sign-out").onclick = attempt(leave);
filters.elements.label.append(...[...setup.labels, NEEDS_HELP].map((value) => element("option", { value }, labelWords(value, setup))));
filters.onsubmit = attempt(filter, "view");
filters.onchange = ({ target }) => {
  if (target.name === "outcome" && target.value) filters.elements.status.value = "decided";
  if (target.matches("select")) filters.requestSubmit();
};
onhashchange = attempt(async (event) => {
  if (event) say("");
  await open();
  focusView();
}, "view");
onpagehide = () => release(true);
document.onvisibilitychange = refresh;
for (const kind of ["keydown", "pointerdown", "pointermove"]) addEventListener(kind, stir);

openOutbox(setup.moderator, refresh);
takeUp(setup);
acceptMessages(setup, pasted, uploaded);
await onhashchange();
keepFresh();
