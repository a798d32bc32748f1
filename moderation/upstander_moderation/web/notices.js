// What the foot of the page says. A problem stays until it stops being true, or is closed.

import { button, byId, element, sentence } from "./dom.js";

const shown = new Map();

export function say(words) {
  byId("status").textContent = words;
}

/** One problem is shown for each `topic`. That the service does not answer is always one topic. */
export function complain(error, topic = error.message) {
  if (error.unanswered) topic = "unanswered";
  const words = sentence(error.message);
  if (shown.get(topic)?.firstChild.textContent === words) return;
  withdraw(topic);
  const close = button("Close", () => {
    withdraw(topic);
    document.querySelector(".view:not([hidden])").focus();
  });
  shown.set(topic, element("p", {}, element("span", {}, words), close));
  byId("problem").append(shown.get(topic));
}

export function withdraw(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

/** Wraps something that was asked for. Its failure is shown until the same `topic` succeeds. */
export function attempt(action, topic) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    try {
      await action(event);
      withdraw(topic);
    } catch (error) {
      complain(error, topic);
    }
  };
}
