// Blurring, for the eye and for a screen reader alike.

import { byId, element } from "./dom.js";

const everywhere = byId("blur");

function update(veil) {
  const [content, button] = veil.children;
  const blurred = everywhere.checked && !veil.classList.contains("asked");
  veil.classList.toggle("blurred", blurred);
  content.inert = blurred;
  content.ariaHidden = blurred;
  button.hidden = !everywhere.checked;
  button.textContent = blurred ? "Show message" : "Blur again";
}

function toggle(veil) {
  veil.classList.toggle("asked");
  update(veil);
}

/** Shows whatever is blurred in a card, or else blurs all of it again. */
export function toggleAll(card) {
  const blurred = card.querySelectorAll(".blurred");
  (blurred.length ? blurred : card.querySelectorAll(".veil")).forEach(toggle);
}

export function veiled(content) {
  const veil = element("div", { className: "veil" }, content);
  veil.append(element("button", { type: "button", onclick: () => toggle(veil) }));
  update(veil);
  return veil;
}

everywhere.checked = localStorage.blur !== "off";
everywhere.onchange = () => {
  localStorage.blur = everywhere.checked ? "on" : "off";
  document.querySelectorAll(".veil").forEach(update);
};
