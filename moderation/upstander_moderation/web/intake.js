// From a pasted message or a file to the queue.

import { byId, counted, figure } from "./dom.js";
import { attempt, say } from "./notices.js";
import { call, send } from "./service.js";

let lastFile = null;
let uploading = null;
/** Whether the file options are still those of the last file. */
let optionsUsed = false;

/** The box is emptied at once and keeps the focus, so the next message can be typed meanwhile. */
async function paste(onPasted) {
  const box = byId("message");
  const message = { text: box.value, author: byId("author").value };
  box.value = byId("author").value = "";
  box.focus();
  try {
    await onPasted(await call("POST", "review/message", message));
  } catch (error) {
    box.value = [message.text, box.value].filter(Boolean).join("\n");
    byId("author").value ||= message.author;
    throw error;
  }
}

async function* reports(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function showProgress({ done, rows }) {
  Object.assign(byId("progress"), { max: rows || 1, value: done });
  byId("scored").textContent = `Scored ${figure(done)} of ${figure(rows)}`;
  byId("scoring").hidden = false;
}

function outcome({ queued, left_out, rows, done, columns, notes }) {
  const left = Object.entries({ ...left_out, "after the stop": rows - done });
  const reasons = left.filter(([, count]) => count).map(([reason, count]) => `${figure(count)} ${reason}`);
  const read = Object.entries(columns).map(([role, names]) => `the ${role} from “${names.join("” or “")}”`);
  return [
    `Added ${counted(queued, "message")}.`,
    reasons.length && `Left out: ${reasons.join(", ")}.`,
    read.length && `Read ${read.join(", and ")}.`,
    ...notes,
  ].filter(Boolean).join(" ");
}

async function upload(file, setup, onUploaded) {
  if (!file) throw new Error("Choose a file first.");
  if (uploading) throw new Error("Another file is being scored. Stop it, or wait for it.");
  if (file.size > setup.upload_bytes) {
    throw new Error(`A file may have ${counted(setup.upload_bytes, "byte")}. Split it.`);
  }
  const query = new URLSearchParams([...new FormData(byId("reread")), ["name", file.name]]);
  const began = performance.now();
  let last = null;
  optionsUsed = true;
  uploading = new AbortController();
  say(`Reading ${file.name}…`);
  try {
    const response = await send("POST", `review/file?${query}`, file, { signal: uploading.signal });
    for await (last of reports(response)) showProgress(last);
    if (last.error) throw new Error(last.error);
  } catch (error) {
    byId("options").open ||= error.message.includes("File options");
    if (last && error.name !== "AbortError") {
      throw new Error(`The upload stopped, and the same file will carry on from there: ${error.message}`);
    }
    if (!last) throw error;
  } finally {
    uploading = null;
    byId("scoring").hidden = true;
    if (last) await onUploaded(began);
    say(last ? outcome(last) : "");
  }
}

export function acceptMessages(setup, onPasted, onUploaded) {
  const uploadLast = attempt(() => upload(lastFile, setup, onUploaded), "upload");
  const chosen = () => {
    if (!byId("file").files.length) return;
    [lastFile] = byId("file").files;
    byId("file").value = ""; // Otherwise choosing the same file again would do nothing.
    if (optionsUsed) for (const field of byId("reread").querySelectorAll("input")) field.value = "";
    uploadLast();
  };
  byId("author").required = setup.by_author;
  byId("paste").onsubmit = attempt(() => paste(onPasted), "paste");
  byId("reread").onsubmit = uploadLast;
  byId("reread").oninput = () => (optionsUsed = false);
  byId("stop").onclick = () => uploading?.abort();
  byId("file").onchange = chosen;
  chosen(); // A file can be chosen before this script has run.
}
