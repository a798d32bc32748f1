// The page's views, and keeping the one in sight up to date.

import { Corrections } from "./corrections.js";
import { Deck, release } from "./deck.js";
import { byId, element, figure, spoken } from "./dom.js";
import { acceptMessages } from "./intake.js";
import { attempt, complain, say } from "./notices.js";
import { resend } from "./outbox.js";
import { showSummary } from "./overview.js";
import { showPatterns } from "./patterns.js";
import { call, signOut } from "./service.js";

const REFRESH_MS = 5000;
// After this the page stops claiming, so that someone who walks away holds nothing for long.
const IDLE_MS = 5 * 60_000;

const setup = await call("GET", "review/setup").catch((error) => {
  complain(error);
  throw error;
});
const filters = byId("filters");
const refresh = attempt(() => Promise.all([queue.refresh(), sample.refresh(), count()]), "refresh");
const corrections = new Corrections(setup);
const queue = new Deck(byId("queue"), setup, refresh);
const sample = new Deck(byId("sample"), setup, refresh);

const views = {
  queue: (filter) => {
    for (const field of filters.elements) if (field.name) field.value = filter[field.name] ?? "";
    byId("people").open ||= Boolean(filter.author || filter.target || filter.thread);
    byId("clear").hidden = Object.keys(filter).length === 0;
    filters.elements.status.value ||= "open";
    return queue.show({ ...filter, status: filters.elements.status.value });
  },
  patterns: () => Promise.all([release(), showPatterns()]),
  overview: () => sample.show({ status: "sample" }),
  corrections: () => Promise.all([release(), corrections.show()]),
};

let active = performance.now();
let counting = null;

function asked() {
  const [name, query] = location.hash.slice(1).split("?");
  const given = [...new URLSearchParams(query)].filter(([key, value]) => value && filters.elements[key]);
  return [Object.hasOwn(views, name) ? name : "queue", Object.fromEntries(given)];
}

/** The service may have taken up another model or calibration since the page was opened. */
function takeUp(latest) {
  if (JSON.stringify(latest.labels) !== JSON.stringify(setup.labels)) {
    throw new Error("The model has new labels. Reload this page.");
  }
  const source = latest.calibrated ? "Calibrated on this site" : "Not calibrated on this site";
  const [review, flag] = [latest.review, latest.flag].map((harm) => harm.toFixed(2));
  byId("thresholds").textContent = `Model ${latest.model}. Review from harm ${review}, flag from ${flag}. ${source}.`;
  const notice = latest.notice ? `${latest.notice} This site's operator decides, with upstander models.` : "";
  if (byId("notice").textContent !== notice) byId("notice").textContent = notice;
}

/** One at a time, so that an older count never replaces a newer. */
function count() {
  const ask = async () => {
    const [summary, latest] = await Promise.all([
      call("GET", "v1/summary"),
      call("GET", "review/setup"),
      corrections.count(),
    ]);
    byId("waiting").textContent = figure(summary.backlog.open);
    showSummary(summary);
    takeUp(latest);
  };
  return (counting = Promise.allSettled([counting]).then(ask));
}

async function open() {
  const [view, filter] = asked();
  for (const name of Object.keys(views)) {
    byId(`${name}-view`).hidden = name !== view;
    byId(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  await views[view](filter);
}

/** Keys in the queue decide, so the focus is never taken from someone who may be typing. */
function focusView() {
  if (document.activeElement.matches("textarea, select, input:not([type=file], [type=checkbox]), #filters button")) return;
  if (asked()[0] === "queue") queue.focus();
  else byId(`${asked()[0]}-view`).focus();
}

async function openQueue(filter = {}) {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value && value !== "open"));
  history.pushState(null, "", query.size ? `#queue?${query}` : "#queue");
  await open();
}

async function pasted(item) {
  const { status } = item;
  await openQueue({ status });
  await queue.bring(item);
  say(status === "open" ? "Checked, and first in the queue." : `That message was ${status} before.`);
  refresh();
}

async function uploaded() {
  if (!byId("queue").contains(document.activeElement) || !byId("queue").querySelector(".card")) {
    await openQueue();
    focusView();
  }
  await refresh();
}

function stir() {
  const woken = performance.now() - active > IDLE_MS;
  active = performance.now();
  if (woken) refresh();
}

async function keepFresh() {
  if (performance.now() - active < IDLE_MS) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

sessionStorage.moderator = setup.moderator;
byId("account").hidden = !sessionStorage.token;
byId("moderator").textContent = setup.moderator;
byId("sign-out").onclick = attempt(() => release().then(signOut));
filters.elements.label.append(...setup.labels.map((value) => element("option", { value }, spoken(value))));
filters.onsubmit = attempt(() => openQueue(Object.fromEntries(new FormData(filters))), "view");
filters.onchange = ({ target }) => target.matches("select") && filters.requestSubmit();
onhashchange = attempt(async (event) => {
  if (event) say("");
  await open();
  focusView();
}, "view");
onpagehide = () => release(true);
document.onvisibilitychange = refresh;
for (const kind of ["keydown", "pointerdown", "pointermove"]) addEventListener(kind, stir);

resend();
takeUp(setup);
acceptMessages(setup, pasted, uploaded);
await onhashchange();
keepFresh();
