// One message in the queue.

import { element, spoken } from "./dom.js";
import { veiled } from "./veil.js";

const ACTIONS = { flag: "Flag", review: "Review", allow: "Allow" };
const MOST_WORDS = 6;
const POOR_FIT = 0.6;

let made = 0;

// No model is certain, and rounding should not say that it is.
const percent = (share) => (share > 0.99 ? "over 99%" : `${Math.round(100 * share)}%`);

export function card(item, labels, decide) {
  const { verdict } = item;
  const id = `card-${made++}`;
  const notes = [
    item.author,
    !verdict.in_language && "Not in English, so the verdict may be wrong",
    item.label && `Stored as ${spoken(item.label)}`,
  ];
  const heading = element(
    "div",
    { className: "verdict", id: `${id}-verdict` },
    element("span", { className: `badge ${verdict.action}` }, ACTIONS[verdict.action]),
    element("h3", {}, spoken(verdict.label)),
    element("span", { className: "quiet" }, `${percent(verdict.confidence)} confident`),
    ...notes.filter(Boolean).map((note) => element("bdi", { className: "note" }, note)),
    element("span", { className: "harm quiet" }, `Harm ${verdict.harm.toFixed(2)}`),
  );
  const content = element(
    "div",
    {},
    element("p", { className: "message", dir: "auto" }, item.text),
    element("p", { className: "drivers quiet" }, "Weighing the words…"),
  );
  const body = verdict.action === "allow" ? content : veiled(content);
  body.id = `${id}-body`;
  const choices = labels.map((label, index) => choice(label, index + 1, verdict.label, decide));
  const node = element(
    "li",
    { className: "card", tabIndex: -1 },
    heading,
    body,
    element("div", { className: "choices", role: "group", ariaLabel: "The right label" }, ...choices),
  );
  node.setAttribute("aria-labelledby", heading.id);
  node.setAttribute("aria-describedby", body.id);
  return node;
}

function choice(label, number, predicted, decide) {
  const confirms = label === predicted;
  const button = element(
    "button",
    { className: confirms ? "primary" : "", onclick: () => decide(label) },
    confirms ? `Confirm ${spoken(label)}` : spoken(label),
  );
  if (!confirms) button.ariaLabel = `Correct to ${spoken(label)}`;
  if (number <= 9) {
    button.ariaKeyShortcuts = number;
    button.prepend(element("kbd", { ariaHidden: true }, number));
  }
  return button;
}

export function showExplanation(node, text, explanation, harmless) {
  const largest = Math.abs(explanation.words[0]?.weight ?? 0);
  // A word that is repeated has one weight. It is listed once, and marked everywhere.
  const name = (word) => word.word.toLowerCase();
  const strong = explanation.words.filter((word) => word.weight && Math.abs(word.weight) >= largest / 5);
  const words = [...new Map(strong.map((word) => [name(word), word])).values()].slice(0, MOST_WORDS);
  const marked = strong.filter((word) => words.some((listed) => name(listed) === name(word)));
  const mark = (word) => {
    const side = word.weight > 0 === harmless.includes(explanation.label) ? "kind" : "harsh";
    const strength = Math.abs(word.weight) >= largest / 2 ? "strong" : "";
    return element("mark", { className: `${side} ${strength}` }, word.word);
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
    list(`For ${spoken(explanation.label)}`, words.filter((word) => word.weight > 0)) +
      list("Against", words.filter((word) => word.weight < 0)) +
      (words.length && explanation.r2 < POOR_FIT ? "Single words explain this one poorly." : "") ||
    "No word stands out.";
}

export function showUnexplained(node, error) {
  node.querySelector(".drivers").textContent = `The words could not be weighed: ${error.message}`;
}
