// The words that drove a verdict, asked for one message at a time.

import { element, pause } from "./dom.js";
import { call } from "./service.js";

const MOST_WORDS = 6;
const POOR_FIT = 0.6;
const LONGEST_WAIT_SECONDS = 30;

export class Explainer {
  #busy = false;
  #failures = new WeakMap();
  #done = new WeakSet();

  /** `wanted` gives each `text` and `message`, with its card, the next to explain first. */
  constructor(wanted, harmless) {
    Object.assign(this, { wanted, harmless });
  }

  /** A moderator who moves on never waits behind a backlog, since only one is asked for. */
  async next() {
    const found = this.wanted().find(([, node]) => !this.#done.has(node));
    if (this.#busy || !found) return;
    const [{ text, message }, node] = found;
    this.#busy = true;
    this.#done.add(node);
    try {
      const explanation = await call("POST", "v1/explain", { text });
      show(node, message, text === message ? explanation : placedIn(message, explanation), this.harmless);
    } catch (error) {
      const again = error.status !== 400;
      node.querySelector(".drivers").textContent =
        `The words could not be weighed${again ? " yet" : ""}: ${error.message}`;
      if (again) this.#retry(node);
    }
    this.#busy = false;
    this.next();
  }

  async #retry(node) {
    const failures = this.#failures.get(node) ?? 0;
    this.#failures.set(node, failures + 1);
    await pause(Math.min(2 ** failures, LONGEST_WAIT_SECONDS));
    this.#done.delete(node);
    this.next();
  }
}

/** The model reads the text with its markup, so its offsets do not hold for what is shown. */
function placedIn(message, explanation) {
  const places = new Map();
  let start = 0;
  for (const [word] of message.matchAll(/[\p{L}\p{N}\p{M}'’]+|./gsu)) {
    const end = start + Array.from(word).length;
    if (!places.has(word)) places.set(word, []);
    places.get(word).push({ start, end });
    start = end;
  }
  const distinct = new Map(explanation.words.map((weighed) => [weighed.word, weighed]));
  const words = [...distinct.values()].flatMap((weighed) =>
    (places.get(weighed.word) ?? [{ start: -1 }]).map((place) => ({ ...weighed, ...place })),
  );
  return { ...explanation, words };
}

function show(node, text, explanation, harmless) {
  const largest = Math.abs(explanation.words[0]?.weight ?? 0);
  // A word that is repeated has one weight. It is listed once, and marked everywhere.
  const name = (word) => word.word.toLowerCase();
  const strong = explanation.words.filter((word) => word.weight && Math.abs(word.weight) >= largest / 5);
  const words = [...new Map(strong.map((word) => [name(word), word])).values()].slice(0, MOST_WORDS);
  const marked = strong.filter((word) => words.some((listed) => name(listed) === name(word)));
  const harsh = (word) => word.weight > 0 !== harmless.includes(explanation.label);
  const mark = (word) => {
    const strength = Math.abs(word.weight) >= largest / 2 ? "strong" : "";
    return element("mark", { className: `${harsh(word) ? "harsh" : "kind"} ${strength}` }, word.word);
  };

  // The service counts code points, where a JavaScript string counts UTF-16 units.
  const characters = Array.from(text);
  const parts = [];
  let done = 0;
  for (const word of marked.toSorted((a, b) => a.start - b.start)) {
    if (word.start < done) continue;
    parts.push(characters.slice(done, word.start).join(""), mark(word));
    done = word.end;
  }
  node.querySelector(".message").replaceChildren(...parts, characters.slice(done).join(""));

  const list = (title, some) =>
    some.length ? `${title}: ${some.map((word) => word.word).join(", ")}. ` : "";
  node.querySelector(".drivers").textContent =
    list("Towards abuse", words.filter(harsh)) +
      list("Against", words.filter((word) => !harsh(word))) +
      (words.length && explanation.r2 < POOR_FIT ? "Single words explain this one poorly." : "") ||
    "No word stands out.";
}
