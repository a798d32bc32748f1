// Strings reach the page only as text nodes, so a message can never become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const spoken = (label) => label.replaceAll("_", " ");

export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function say(words) {
  byId("status").textContent = words;
}

export function complain(error) {
  say("");
  byId("problem").textContent = error.message.replace(/^[a-z]+ /, (w) => w[0].toUpperCase() + w.slice(1));
}

/** Wraps something that the moderator asked for, so that its failure is shown. */
export function attempt(action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    byId("problem").textContent = "";
    try {
      await action(event);
    } catch (error) {
      complain(error);
    }
  };
}
