// A list of items to work through. It follows the service's order, and keeps the card being read.

import * as cards from "./card.js";
import { counted } from "./dom.js";
import { Explainer } from "./explain.js";
import { attempt, complain, say, withdraw } from "./notices.js";
import * as outbox from "./outbox.js";
import { call } from "./service.js";
import { toggleAll } from "./veil.js";

const PAGE = 10;
const MOST_AT_ONCE = 1000;
const MOST_UNDONE = 100;
const GLANCE_MS = 1000;

// A reloaded page takes over its own hold. A copied tab would too, so the name is read only once.
const seat = sessionStorage.seat ?? outbox.unique();
delete sessionStorage.seat;

const hold = (item) => call("POST", "review/hold", { seat, item }, { keepalive: true }).catch(() => {});

export function release(leaving) {
  if (leaving) sessionStorage.seat = seat;
  return hold(null);
}

export class Deck {
  filter = {};
  #items = [];
  #current = null;
  /** An item that was asked for by itself, and stays first while it is being read. */
  #pinned = null;
  #cards = new Map();
  #size = PAGE;
  #found = { total: 0, exact: true, more: false };
  /** Danger that has come since the list was opened, and has not been looked at. */
  #unseen = new Set();
  /** What each decision took off the list, so that an undo can put it back at once. */
  #removed = new Map();
  /** Counts what the moderator does, so that an answer from before it is not shown after it. */
  #moves = 0;
  #asking = null;
  #again = false;
  /** Until then a key may have been meant for another card than the one now shown. */
  #deafUntil = 0;

  constructor(root, setup) {
    Object.assign(this, { root, setup });
    this.part = (name) => root.querySelector(`.${name}`);
    this.explainer = new Explainer(() => this.#toExplain(), setup.harmless);
    root.onkeydown = (event) => this.#key(event);
    this.part("undo").onclick = () => this.undo();
    this.part("more").onclick = attempt(async () => {
      const shown = this.#items.length;
      this.#size += Math.max(PAGE, Math.floor(shown / 2));
      await this.refresh();
      this.#go(shown);
    }, "queue");
  }

  /** Only in the whole open queue does one card stand for its group. */
  get grouped() {
    return Object.keys(this.filter).length === 1 && this.filter.status === "open";
  }

  /** With `first`, that item is shown above the rest, whatever its status. */
  async show(filter, first = null) {
    [this.filter, this.#size, this.#items] = [filter, PAGE, first ? [first] : []];
    [this.#current, this.#pinned] = [first, first?.id];
    this.#unseen.clear();
    this.#cards.forEach((node) => node.remove());
    this.#cards.clear();
    this.#moves++;
    this.#draw();
    await this.refresh();
  }

  /** One request at a time, and one more if it was asked for meanwhile. */
  refresh() {
    this.#again = true;
    return (this.#asking ??= this.#ask().finally(() => (this.#asking = null)));
  }

  focus() {
    (this.#cards.get(this.#current?.id) ?? this.root).focus();
  }

  /** With no label it is dismissed. */
  async decide(id, label) {
    const item = this.#items.find((one) => one.id === id);
    if (!item || performance.now() < this.#deafUntil) return;
    const group = this.grouped && label !== cards.NEEDS_HELP ? item.group : null;
    const body = { ids: [id], label, through: group?.last ?? 0 };
    if (!(await this.#send(item, "v1/queue/decisions", body, group))) return;
    const words = label && cards.labelWords(label, this.setup);
    const verb = label === item.suggested ? "Confirmed as" : "Corrected to";
    const done = label === cards.NEEDS_HELP ? "Sent to a lead" : label ? `${verb} ${words}` : "Dismissed";
    say(`${done}${group ? `: ${counted(group.size, "message")}` : ""}. ${this.#total()} left.`);
  }

  async escalate(id, note) {
    const item = this.#items.find((one) => one.id === id);
    if (await this.#send(item, `v1/queue/${id}/escalation`, { note })) say("Sent to a lead.");
  }

  /** Takes back the last decision that was made in this list, or else the one on `item`. */
  async undo(item) {
    const last = this.#history.findLast(({ id }) => id === (item?.id ?? id));
    if (!last && !item) return;
    const { id, request_id } = last ?? item;
    this.#forget(request_id);
    const answer = outbox.post({ kind: "undo", item: id, path: `v1/queue/${id}/undo`, body: { request_id } });
    const removed = !item && this.#removed.get(request_id);
    if (removed) {
      this.#found.total += removed.count;
      this.#put(removed.item, removed.place);
    } else {
      this.#deafUntil = Infinity;
      this.#draw();
    }
    const undone = await answer;
    this.#moves++;
    if (!removed) this.#deafUntil = 0;
    if (!removed && undone?.id) {
      if (!this.#items.some((one) => one.id === id)) this.#found.total++;
      this.#put(undone, this.#place);
    }
    if (undone) say("Undone.");
  }

  get #place() {
    return this.#items.findIndex(({ id }) => id === this.#current?.id);
  }

  get #history() {
    return JSON.parse(sessionStorage[`decided/${this.root.id}`] ?? "[]");
  }

  set #history(decisions) {
    sessionStorage[`decided/${this.root.id}`] = JSON.stringify(decisions.slice(-MOST_UNDONE));
  }

  #forget(request_id) {
    this.#history = this.#history.filter((decision) => decision.request_id !== request_id);
  }

  #put(item, place) {
    this.#items = this.#items.filter(({ id }) => id !== item.id).toSpliced(Math.max(place, 0), 0, item);
    this.#moves++;
    this.#go(this.#items.indexOf(item));
  }

  async #send(item, path, body, group) {
    const request_id = outbox.unique();
    const answer = outbox.post({ kind: "decision", item: item.id, group: group?.id, path, body: { ...body, request_id } });
    this.#history = [...this.#history, { id: item.id, request_id }];
    const place = this.#items.findIndex(({ id }) => id === item.id);
    if (cards.isWaiting(item)) {
      const count = group?.size ?? 1;
      this.#removed.set(request_id, { item, place, count });
      this.#items.splice(place, 1);
      this.#found.total -= count;
      this.#go(this.#next(place));
    }
    this.#moves++;
    const saved = await answer;
    this.#moves++;
    if (!saved) this.#forget(request_id);
    return saved;
  }

  /** New danger comes first. A colleague's card is passed over while there is another. */
  #next(place) {
    const free = ({ held_by }) => !held_by || held_by === this.setup.moderator;
    const places = [
      this.#items.findIndex((item) => this.#unseen.has(item.id) && free(item)),
      this.#items.findIndex((item, index) => index >= place && free(item) && cards.isWaiting(item)),
    ];
    return places.find((index) => index >= 0) ?? place;
  }

  async #ask() {
    while (this.#again && this.root.checkVisibility()) {
      this.#again = false;
      const [moves, current] = [this.#moves, this.#current];
      const found = await this.#fetch();
      const listed = found.items.some(({ id }) => id === current?.id);
      const kept = current && !listed ? await this.#fetchOne(current.id) : null;
      if (moves === this.#moves && current?.id === this.#current?.id) this.#take(found, kept);
      else this.#again = true;
    }
  }

  async #fetch() {
    const order = cards.isWaiting(this.filter) ? "urgent" : "recent";
    const found = { items: [] };
    for (let offset = 0; offset <= this.#size && found.items.length === offset; offset += MOST_AT_ONCE) {
      const limit = Math.min(this.#size + 1 - offset, MOST_AT_ONCE);
      const query = new URLSearchParams({ ...this.filter, grouped: this.grouped, order, seat, limit, offset });
      const page = await call("GET", `v1/queue?${query}`);
      Object.assign(found, page, { items: [...found.items, ...page.items] });
    }
    return { ...found, items: found.items.slice(0, this.#size), more: found.items.length > this.#size };
  }

  /** Its hold is this page's own, unless a listing has said otherwise. */
  async #fetchOne(id) {
    try {
      return { ...(await call("GET", `v1/queue/${id}`)), held_by: null };
    } catch (error) {
      if (error.status === 404) return null;
      throw error;
    }
  }

  #take({ items, ...found }, kept) {
    const [before, place, focused] = [this.#current, this.#place, this.#hasFocus()];
    const unsent = new Map(outbox.pending().map((change) => [change.item, change]));
    const decided = [...unsent.values()].filter(({ kind }) => kind === "decision");
    const isDecided = (item) => decided.some(({ item: id, group }) => id === item.id || (group && group === item.group?.id));
    const known = new Set(this.#items.map(({ id }) => id));
    const gone = items.filter((item) => cards.isWaiting(item) && isDecided(item));
    const standsFor = ({ group }) => (this.grouped && group && decided.some((one) => one.group === group.id) ? group.size : 1);
    this.#items = items.filter((item) => !gone.includes(item));
    this.#found = { ...found, total: gone.reduce((left, item) => left - standsFor(item), found.total) };
    const current = unsent.get(before?.id)?.kind === "undo" ? before : (kept ?? this.#items.find(({ id }) => id === before?.id));
    if (current && (this.#place < 0 || current.id === this.#pinned)) {
      // It speaks for its group, whichever of them the service would put first.
      const same = (item) => item.id === current.id || (this.grouped && item.group && item.group.id === current.group?.id);
      this.#items = this.#items.filter((item) => !same(item)).toSpliced(place, 0, current);
    }
    this.#noticeDanger(this.#items.filter((item, index) => known.size && !known.has(item.id) && index < this.#place));
    this.#current = current ?? this.#at(this.#next(Math.max(place, 0)));
    if (before && !current) {
      this.#deafUntil = performance.now() + GLANCE_MS;
      complain(new Error(`Item ${before.id} has expired, or been erased.`), "gone");
    }
    this.#draw();
    this.#hold();
    this.#cards.get(this.#current?.id)?.querySelector("details[open]")?.dispatchEvent(new Event("toggle"));
    if (focused && (!current || !this.#hasFocus())) this.focus();
  }

  #noticeDanger(arrived) {
    const dangers = arrived.filter(({ reason, status }) => reason === "danger" && status === "open");
    for (const { id } of dangers) this.#unseen.add(id);
    if (dangers.length) say("A threat, or someone at risk, has just come in. It is above, and will be your next card.");
  }

  #hold() {
    hold(!document.hidden && this.#current && cards.isWaiting(this.#current) ? this.#current.id : null);
  }

  #hasFocus() {
    return this.root.contains(document.activeElement);
  }

  #total() {
    const { total, exact } = this.#found;
    return `${exact ? "" : "Over "}${counted(Math.max(total, 0), "message")}`;
  }

  #at(place) {
    return this.#items[Math.max(0, Math.min(place, this.#items.length - 1))];
  }

  #choose(item) {
    this.#current = item;
    if (item?.id !== this.#pinned) this.#pinned = null;
    this.#unseen.delete(item?.id);
    withdraw("gone");
    this.#draw();
    this.#hold();
  }

  #go(place) {
    this.#choose(this.#at(place));
    this.focus();
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form")) return;
    const item = this.#current;
    const node = this.#cards.get(item?.id);
    const key = event.key.toLowerCase();
    const onCard = event.target === node;
    const confirms = key === "c" || (key === "enter" && onCard);
    const label = confirms ? item && cards.defaultLabel(item) : key === "h" ? cards.NEEDS_HELP : /^[1-9]$/.test(key) && this.setup.labels[key - 1];
    if (key === "j" || (key === "arrowdown" && onCard)) this.#go(this.#place + 1);
    else if (key === "k" || (key === "arrowup" && onCard)) this.#go(this.#place - 1);
    else if (event.repeat) return; // A key held down must not decide a whole queue unread.
    else if (key === "u") this.undo();
    else if (key === "s" && node) toggleAll(node);
    else if (key === "e" && node) cards.askForNote(node);
    else if (key === "t") node?.querySelector("details")?.toggleAttribute("open");
    else if (item && cards.isWaiting(item) && (label || key === "d")) this.decide(item.id, label || null);
    else return;
    event.preventDefault();
  }

  /** Cards that stay are not touched, so that neither the focus nor a screen reader is moved. */
  #draw() {
    const list = this.part("cards");
    const versions = new Map(this.#items.map((item) => [item.id, cards.versionOf(item)]));
    for (const [id, node] of this.#cards) {
      if (versions.get(id) === node.dataset.version) continue;
      // Its words may have been edited under the reader's eyes.
      if (id === this.#current?.id && node.dataset.text !== this.#current.text) this.#deafUntil = performance.now() + GLANCE_MS;
      node.remove();
      this.#cards.delete(id);
    }
    // The others are placed around the current card, which would lose the focus if it moved.
    const current = this.#place;
    const anchor = this.#cards.get(this.#current?.id) ?? null;
    let previous = null;
    this.#items.forEach((item, place) => {
      const node = this.#cards.get(item.id) ?? this.#card(item, versions.get(item.id));
      const wanted = previous ? previous.nextSibling : list.firstChild;
      if (node !== anchor && node !== wanted) list.insertBefore(node, wanted);
      previous = node;
      node.ariaCurrent = place === current;
      node.tabIndex = place === current ? 0 : -1;
      cards.update(node, item, this.setup, this.grouped);
    });
    const { total, exact, more } = this.#found;
    const narrow = !exact && this.filter.q ? ", and the newest are ranked, so add a word" : "";
    this.part("place").textContent = total > 0 ? this.#total() + narrow : "";
    this.part("empty").hidden = this.#items.length > 0;
    this.part("more").hidden = !more;
    this.part("undo").disabled = !this.#history.length;
    this.explainer.next();
  }

  #card(item, version) {
    const node = cards.card(item, this.setup, this);
    const choose = () => {
      const chosen = this.#items.find(({ id }) => id === item.id);
      if (chosen && this.#current?.id !== item.id && this.#cards.get(item.id) === node) this.#choose(chosen);
    };
    // Choosing a card moves its buttons, so a pointer chooses only once its click is over.
    node.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && choose());
    node.addEventListener("click", choose);
    Object.assign(node.dataset, { version, text: item.text });
    this.#cards.set(item.id, node);
    return node;
  }

  #toExplain() {
    if (!this.root.checkVisibility()) return [];
    const ahead = this.#items.slice(Math.max(this.#place, 0)).slice(0, PAGE);
    return ahead.filter(cards.isExplained).map((item) => [cards.judged(item), this.#cards.get(item.id)]);
  }
}
