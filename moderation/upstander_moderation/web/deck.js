// A list of items to work through. Those that wait are claimed, so that they are this page's alone.

import { card, isExplained, isWaiting, showPattern } from "./card.js";
import { counted, figure, spoken } from "./dom.js";
import { Explainer } from "./explain.js";
import { attempt, complain, say } from "./notices.js";
import * as outbox from "./outbox.js";
import { call } from "./service.js";
import { toggleAll } from "./veil.js";

const HAND = 10;
const LARGEST_HAND = 100;
const GLANCE_MS = 1000;

// A reloaded page takes over its own hand. A copied tab would too, so the name is read only once.
const seat = sessionStorage.seat ?? outbox.unique();
delete sessionStorage.seat;

export function release(leaving) {
  if (leaving) sessionStorage.seat = seat;
  return call("POST", "v1/queue/claim", { seat, count: 0 }, { keepalive: true }).catch(() => {});
}

export class Deck {
  filter = {};
  #items = [];
  #current = null;
  #cards = new Map();
  #size = HAND;
  #found = { total: 0, exact: true, others: {} };
  /** Counts what the moderator does, so that an answer from before it is not shown after it. */
  #moves = 0;
  #asking = null;
  #again = false;
  #unseenUntil = 0;
  #undoing = Promise.resolve();

  constructor(root, setup, onChange) {
    Object.assign(this, { root, setup, onChange });
    this.part = (name) => root.querySelector(`.${name}`);
    this.explainer = new Explainer(() => this.#toExplain(), setup.harmless);
    root.onkeydown = (event) => this.#key(event);
    this.part("undo").onclick = () => this.undo();
    this.part("more").onclick = attempt(async () => {
      const shown = this.#items.length;
      this.#size = Math.min(this.#size + HAND, LARGEST_HAND);
      await this.refresh();
      this.#go(shown);
    }, "queue");
  }

  async show(filter) {
    [this.filter, this.#size, this.#items, this.#current] = [filter, HAND, [], null];
    this.#moves++;
    this.#draw();
    await this.refresh();
  }

  /** One request at a time, and one more if it was asked for meanwhile. */
  refresh() {
    this.#again = true;
    return (this.#asking ??= this.#ask().finally(() => (this.#asking = null)));
  }

  /** Shows an item first, if nobody else holds it. */
  async bring(item) {
    if (this.filter.status === item.status) {
      this.#items = [item, ...this.#items.filter(({ id }) => id !== item.id)];
      this.#current = item;
      this.#moves++;
      this.#draw();
    }
    await this.refresh();
  }

  focus() {
    (this.#cards.get(this.#current?.id) ?? this.root).focus();
  }

  decide = async (item, label) => {
    const place = this.#items.findIndex(({ id }) => id === item.id);
    if (place < 0 || performance.now() < this.#unseenUntil) return;
    const saving = outbox.decide(item, label);
    this.#items.splice(place, 1);
    this.#found.total--;
    this.#moves++;
    this.#go(place);
    if (await saving) {
      const verb = label === item.suggested ? "Confirmed as" : "Corrected to";
      say(`${label ? `${verb} ${spoken(label)}` : "Dismissed"}. ${this.#total()} left.`);
    }
    this.#moves++;
    this.onChange();
  };

  undo = (item) => {
    const undo = async () => {
      const undone = await outbox.undo(item);
      if (!undone) return;
      await this.bring(undone);
      this.focus();
      say("Undone.");
      this.onChange();
    };
    // In order, so that the last one undone is the one that is shown.
    this.#undoing = this.#undoing.then(attempt(undo));
  };

  get #place() {
    return this.#items.findIndex(({ id }) => id === this.#current?.id);
  }

  async #ask() {
    while (this.#again && this.root.checkVisibility()) {
      this.#again = false;
      const moves = this.#moves;
      const found = await this.#fetch();
      if (moves === this.#moves) this.#take(found);
      else this.#again = true;
    }
  }

  async #fetch() {
    if (!isWaiting(this.filter)) {
      await release();
      const query = new URLSearchParams({ ...this.filter, order: "recent", limit: this.#size });
      return { ...(await call("GET", `v1/queue?${query}`)), others: {} };
    }
    // Nothing moves above the card that is being read. A page that is not in view holds no more.
    const keep = this.#items.slice(0, this.#place + 1).map(({ id }) => id);
    const count = document.hidden ? 0 : this.#size;
    return call("POST", "v1/queue/claim", { ...this.filter, seat, count, keep });
  }

  #take({ items, ...found }) {
    const [before, place, focused] = [this.#current, this.#place, this.#hasFocus()];
    this.#items = items.filter((item) => !(isWaiting(item) && outbox.isSaving(item)));
    this.#found = { ...found, total: found.total - (items.length - this.#items.length) };
    const stays = this.#place >= 0;
    this.#current = this.#items[stays ? this.#place : Math.max(0, Math.min(place, this.#items.length - 1))];
    if (before && !stays && isWaiting(before)) {
      // A key that was meant for the one that went must not decide the next.
      this.#unseenUntil = performance.now() + GLANCE_MS;
      complain(new Error(`Item ${before.id} has gone, or someone else has taken it.`), "gone");
    }
    this.#draw();
    if (focused && (!stays || !this.#hasFocus())) this.focus();
  }

  #hasFocus() {
    return this.root.contains(document.activeElement);
  }

  #total() {
    const { total, exact } = this.#found;
    return `${exact ? "" : "Over "}${counted(total, "message")}`;
  }

  #go(place) {
    this.#current = this.#items[Math.max(0, Math.min(place, this.#items.length - 1))];
    this.#draw();
    this.focus();
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const item = this.#current;
    const node = this.#cards.get(item?.id);
    const key = event.key.toLowerCase();
    const onCard = event.target === node;
    const label = key === "c" || (key === "enter" && onCard)
      ? item?.suggested
      : /^[1-9]$/.test(key) && this.setup.labels[key - 1];
    if (key === "j" || (key === "arrowdown" && onCard)) this.#go(this.#place + 1);
    else if (key === "k" || (key === "arrowup" && onCard)) this.#go(this.#place - 1);
    else if (event.repeat) return; // A key held down must not decide a whole queue unread.
    else if (key === "u") this.undo();
    else if (key === "s" && node) toggleAll(node);
    else if (key === "t") node?.querySelector("details")?.toggleAttribute("open");
    else if (item && isWaiting(item) && (label || key === "d")) this.decide(item, label || undefined);
    else return;
    event.preventDefault();
  }

  /** Cards that stay are not touched, so that neither the focus nor a screen reader is moved. */
  #draw() {
    const list = this.part("cards");
    const versions = new Map(this.#items.map((item) => [item.id, `${item.history.length}`]));
    for (const [id, node] of this.#cards) {
      if (versions.get(id) === node.dataset.version) continue;
      node.remove();
      this.#cards.delete(id);
    }
    this.#items.forEach((item, place) => {
      const node = this.#cards.get(item.id) ?? this.#card(item, versions.get(item.id));
      if (list.children[place] !== node) list.insertBefore(node, list.children[place] ?? null);
      node.ariaCurrent = place === this.#place;
      node.tabIndex = place === this.#place ? 0 : -1;
      showPattern(node, item);
    });
    const { total, exact, others } = this.#found;
    const held = Object.entries(others).map(([name, count]) => `${figure(count)} with ${name}`);
    const narrow = !exact && this.filter.q ? ["the newest are ranked, so add a word"] : [];
    const free = total - Object.values(others).reduce((sum, count) => sum + count, 0);
    this.part("place").textContent = total > 0 ? [this.#total(), ...held, ...narrow].join(", ") : "";
    this.part("empty").hidden = this.#items.length > 0;
    this.part("more").hidden = this.#items.length >= Math.min(free, LARGEST_HAND);
    this.part("undo").disabled = !outbox.canUndo();
    this.explainer.next();
  }

  #card(item, version) {
    const node = card(item, this);
    const choose = () => {
      if (this.#current?.id === item.id || this.#cards.get(item.id) !== node) return;
      this.#current = item;
      this.#draw();
    };
    // Choosing a card moves its buttons, so a pointer chooses only once its click is over.
    node.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && choose());
    node.addEventListener("click", choose);
    node.dataset.version = version;
    this.#cards.set(item.id, node);
    return node;
  }

  #toExplain() {
    if (!this.root.checkVisibility()) return [];
    const ahead = this.#items.slice(Math.max(this.#place, 0)).slice(0, HAND);
    return ahead.filter(isExplained).map((item) => [item, this.#cards.get(item.id)]);
  }
}
