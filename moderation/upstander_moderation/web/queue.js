// The messages that wait for a moderator, most harmful first.

import { card, showExplanation, showUnexplained } from "./card.js";
import { attempt, byId, counted, say, spoken } from "./dom.js";
import { call, forget } from "./service.js";
import { toggle } from "./veil.js";

const PAGE = 10;

export class Queue {
  items = [];
  current = null;
  /** While a file is being scored, only the current message is explained. */
  filling = false;
  explaining = null;
  #cards = new Map();
  #decided = [];
  #saving = Promise.resolve();
  #overtaken = false;

  constructor(setup, onSaved) {
    this.setup = setup;
    this.onSaved = onSaved;
    byId("queue-view").onkeydown = (event) => this.#key(event);
    byId("undo").onclick = () => this.undo();
    byId("earlier").onclick = () => this.#go(this.#start - PAGE);
    byId("later").onclick = () => this.#go(this.#start + PAGE);
  }

  get #index() {
    return this.items.indexOf(this.current);
  }

  get #start() {
    return Math.max(0, this.#index - (this.#index % PAGE));
  }

  add(items) {
    const place = this.#index;
    this.items = this.items.concat(items).sort((a, b) => b.verdict.harm - a.verdict.harm);
    this.#overtaken ||= this.#index > place;
    this.#draw();
  }

  select(item) {
    this.current = item ?? null;
    this.#draw();
    (this.#cards.get(item) ?? byId("queue-view")).focus();
  }

  decide(item, label) {
    const next = this.#overtaken ? 0 : this.items.indexOf(item);
    this.#overtaken = false;
    this.items = this.items.filter((other) => other !== item);
    this.#decided.push(item);
    this.#go(next);
    this.#save(async () => {
      try {
        item.saved = await this.#store(item, label);
      } catch (error) {
        this.#decided = this.#decided.filter((other) => other !== item);
        if (!this.items.includes(item)) this.add([item]);
        throw new Error(`Not saved, so it is back in the queue: ${error.message}`);
      }
      const verb = label === item.verdict.label ? "Confirmed as" : "Corrected to";
      say(`${verb} ${spoken(label)}. ${counted(this.items.length, "message")} left.`);
    });
  }

  undo() {
    this.#save(async () => {
      const item = this.#decided.at(-1);
      if (!item) return;
      await (item.label ? this.#store(item, item.label) : forget(item.saved.id));
      this.#decided = this.#decided.filter((other) => other !== item);
      this.add([item]);
      this.#overtaken = false;
      this.select(item);
      say("Undone.");
    });
  }

  #store({ text, author }, label) {
    return call("POST", "v1/feedback", { text, author, label });
  }

  /** In order, however fast the keys come. */
  #save(change) {
    this.#saving = this.#saving.then(attempt(() => change().then(this.onSaved)));
  }

  #go(index) {
    this.select(this.items[Math.max(0, Math.min(index, this.items.length - 1))]);
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const item = this.current;
    const node = this.#cards.get(item);
    const key = event.key.toLowerCase();
    const label = key === "c" || (key === "enter" && event.target === node)
      ? item?.verdict.label
      : /^[1-9]$/.test(key) && this.setup.labels[key - 1];
    if (key === "j" || (key === "arrowdown" && event.target === node)) this.#go(this.#index + 1);
    else if (key === "k" || (key === "arrowup" && event.target === node)) this.#go(this.#index - 1);
    else if (event.repeat) return; // A key held down must not decide a whole queue unread.
    else if (key === "u") this.undo();
    else if (key === "s") node?.querySelectorAll(".veil").forEach(toggle);
    else if (item && label) this.decide(item, label);
    else return;
    event.preventDefault();
  }

  /** Cards that stay are not touched, so that neither the focus nor a screen reader is moved. */
  #draw() {
    const start = this.#start;
    const shown = this.items.slice(start, start + PAGE);
    const list = byId("items");
    for (const [item, node] of this.#cards) {
      if (shown.includes(item)) continue;
      node.remove();
      this.#cards.delete(item);
    }
    shown.forEach((item, place) => {
      if (!this.#cards.has(item)) list.insertBefore(this.#card(item), list.children[place] ?? null);
      const node = this.#cards.get(item);
      node.ariaCurrent = item === this.current;
      node.tabIndex = item === (this.current ?? shown[0]) ? 0 : -1;
    });
    const total = this.items.length;
    const range = total > PAGE ? `${start + 1}–${start + shown.length} of ` : "";
    byId("place").textContent = total ? `${range}${counted(total, "message")}, most harmful first` : "";
    byId("nothing").hidden = total > 0;
    byId("earlier").hidden = start === 0;
    byId("later").hidden = start + PAGE >= total;
    byId("undo").disabled = !this.#decided.length;
    this.#explainNext();
  }

  #card(item) {
    const node = card(item, this.setup.labels, (label) => this.decide(item, label));
    const choose = () => {
      if (this.current === item || !this.items.includes(item)) return;
      this.current = item;
      this.#draw();
    };
    // Choosing a card moves its buttons, so a pointer chooses only once its click is over.
    node.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && choose());
    node.addEventListener("click", choose);
    if (item.explanation) showExplanation(node, item.text, item.explanation, this.setup.harmless);
    this.#cards.set(item, node);
    return node;
  }

  /** One at a time, so that a moderator who moves on never waits behind a backlog. */
  #explainNext() {
    const ahead = this.items.slice(Math.max(this.#index, 0), this.#start + PAGE);
    const wanted = this.filling ? [this.current] : [...ahead, ...this.#cards.keys()];
    const item = wanted.find((one) => one && !one.explanation && !this.#cards.get(one).failed);
    if (this.explaining || !item) return;
    this.explaining = call("POST", "v1/explain", { text: item.text })
      .then((explanation) => {
        item.explanation = explanation;
        const node = this.#cards.get(item);
        if (node) showExplanation(node, item.text, explanation, this.setup.harmless);
      })
      .catch((error) => {
        const node = this.#cards.get(item);
        if (node) showUnexplained(Object.assign(node, { failed: true }), error);
      })
      .finally(() => {
        this.explaining = null;
        this.#explainNext();
      });
  }
}
