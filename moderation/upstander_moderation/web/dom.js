// Strings reach the page only as text nodes, so a message can never become markup.

const DOUBLE_TAP_MS = 400;

const drawn = new WeakMap();

export const byId = (id) => document.getElementById(id);

/** A child that is false, null or empty is left out. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** Draws a part again only if its `data` has changed. A link that had the focus gets it back. */
export function renew(node, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(node) === key) return;
  drawn.set(node, key);
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...children().filter(Boolean));
  const same = [...node.querySelectorAll("a")].find(({ href }) => href === focused.href);
  if (focused) (same ?? node.closest("[tabindex]")).focus({ preventScroll: true });
}

export const sentence = (words) => words.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

export const button = (words, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, words);

export const spoken = (label) => label.replaceAll("_", " ");

export const figure = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

export const moment = (time) =>
  element(
    "time",
    { dateTime: time },
    new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
  );

export function duration(from, to) {
  const minutes = (new Date(to) - new Date(from)) / 60_000;
  if (minutes < 90) return counted(Math.max(1, Math.round(minutes)), "minute");
  if (minutes < 36 * 60) return counted(Math.round(minutes / 60), "hour");
  return counted(Math.round(minutes / (24 * 60)), "day");
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// The first click often moves another message's button under the pointer, so the second of a
// double click is for nobody. Not every browser counts taps.
let lastTap = -Infinity;
addEventListener(
  "click",
  (event) => {
    if (!event.target.closest("button")) return;
    const tapped = event.pointerType === "touch";
    if (event.detail > 1 || (tapped && event.timeStamp - lastTap < DOUBLE_TAP_MS)) {
      event.preventDefault();
      event.stopPropagation();
    } else if (tapped) {
      lastTap = event.timeStamp;
    }
  },
  { capture: true },
);
