// From a pasted message or a file to the queue.

import { Corrections } from "./corrections.js";
import { attempt, byId, complain, counted, say } from "./dom.js";
import { Queue } from "./queue.js";
import { call } from "./service.js";

const SLICE_MESSAGES = 64;
const SLICE_CHARACTERS = 100_000;

const setup = await call("GET", "review/setup").catch((error) => {
  complain(error);
  throw error;
});
const corrections = new Corrections(setup);
const queue = new Queue(setup, () => corrections.count());
const key = (item) => JSON.stringify([item.author, item.text]);

let lastFile = null;
let stopped = false;

/** The service may have taken up another model or calibration since the page was opened. */
function takeUp(latest) {
  if (JSON.stringify(latest.labels) !== JSON.stringify(setup.labels)) {
    throw new Error("The model has new labels. Reload this page.");
  }
  const source = latest.calibrated ? "Calibrated on this site" : "Not calibrated on this site";
  const [review, flag] = [latest.review, latest.flag].map((harm) => harm.toFixed(2));
  byId("thresholds").textContent = `Review from harm ${review}, flag from ${flag}. ${source}.`;
}

async function score(items) {
  const texts = items.map((item) => item.text);
  const { verdicts } = await call("POST", "v1/predict/batch", { texts });
  takeUp(await call("GET", "review/setup"));
  return items.map((item, index) => ({ ...item, verdict: verdicts[index] }));
}

function* slices(items) {
  let slice = [];
  let characters = 0;
  for (const item of items) {
    slice.push(item);
    characters += item.text.length;
    if (slice.length < SLICE_MESSAGES && characters < SLICE_CHARACTERS) continue;
    yield slice;
    [slice, characters] = [[], 0];
  }
  if (slice.length) yield slice;
}

async function paste() {
  const message = { text: byId("message").value, author: byId("author").value };
  const { items, skipped } = await call("POST", "review/message", message);
  if (!items.length) throw new Error(`That message is ${Object.keys(skipped)[0]}.`);
  let item = queue.items.find((other) => key(other) === key(items[0]));
  if (!item) {
    [item] = await score(items);
    queue.add([item]);
  }
  byId("paste").reset();
  say("");
  await open("queue");
  queue.select(item);
}

async function read(file) {
  if (file.size > setup.upload_bytes) {
    throw new Error(`A file may have ${counted(setup.upload_bytes, "byte")}. Split it.`);
  }
  say(`Reading ${file.name}…`);
  const query = new URLSearchParams([...new FormData(byId("reread")), ["name", file.name]]);
  return call("POST", `review/file?${query}`, file).catch((error) => {
    byId("options").open ||= error.message.includes("File options");
    throw error;
  });
}

async function upload(file) {
  if (!file) throw new Error("Choose a file first.");
  if (queue.filling) throw new Error("Another file is being scored. Stop it, or wait for it.");
  let added = 0;
  [queue.filling, stopped] = [true, false];
  try {
    const { items, skipped } = await read(file);
    const waiting = new Set(queue.items.map(key));
    const undecided = items.filter((item) => !item.label);
    const fresh = undecided.filter((item) => !waiting.has(key(item)));
    skipped["reviewed before"] = items.length - undecided.length;
    skipped["in the queue already"] = undecided.length - fresh.length;
    await open("queue");
    for (const slice of slices(fresh)) {
      if (stopped) break;
      showProgress(added, fresh.length);
      // Explanations give way to verdicts, so the one that the moderator waits for needs a gap.
      if (queue.current) await queue.explaining;
      queue.add(await score(slice));
      added += slice.length;
    }
    skipped["after the stop"] = fresh.length - added;
    const left = Object.entries(skipped).filter(([, count]) => count);
    const reasons = left.map(([reason, count]) => `${count.toLocaleString("en")} ${reason}`);
    say(`Added ${counted(added, "message")}.${left.length ? ` Left out: ${reasons.join(", ")}.` : ""}`);
  } finally {
    queue.filling = false;
    byId("scoring").hidden = true;
    const busy = document.activeElement.matches("#queue-view *, #paste *");
    if (added && !busy) queue.select(queue.items[0]);
    else queue.add([]);
  }
}

function showProgress(value, max) {
  Object.assign(byId("progress"), { max, value });
  byId("scored").textContent = `Scored ${value.toLocaleString("en")} of ${max.toLocaleString("en")}`;
  byId("scoring").hidden = false;
}

async function open(view) {
  history.replaceState(null, "", `#${view}`);
  for (const name of ["queue", "corrections"]) {
    byId(`${name}-view`).hidden = name !== view;
    byId(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  await (view === "corrections" ? corrections.show() : corrections.count());
}

const viewAsked = () => (location.hash === "#corrections" ? "corrections" : "queue");

takeUp(setup);
for (const field of document.querySelectorAll("[data-by-author]")) field.hidden = !setup.by_author;
byId("paste").onsubmit = attempt(paste);
byId("reread").onsubmit = attempt(() => upload(lastFile));
byId("stop").onclick = () => (stopped = true);
byId("file").onchange = attempt(({ target }) => {
  if (!target.files.length) return;
  lastFile = target.files[0];
  target.value = ""; // Otherwise choosing the same file again would do nothing.
  return upload(lastFile);
});
onhashchange = attempt(async () => {
  say("");
  await open(viewAsked());
  if (viewAsked() === "queue") queue.select(queue.current ?? queue.items[0]);
  else byId("corrections-view").focus();
});
await attempt(() => open(viewAsked()))();
// A file can be chosen before this script has run. With none, the event would only clear an error.
if (byId("file").files.length) byId("file").dispatchEvent(new Event("change"));
