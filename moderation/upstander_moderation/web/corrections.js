// The corrections that are stored, to read, export and delete.

import { labelWords, messageText } from "./card.js";
import { button, byId, counted, element, figure, moment } from "./dom.js";
import { attempt, say } from "./notices.js";
import * as outbox from "./outbox.js";
import { call, download } from "./service.js";
import { veiled } from "./veil.js";

const PAGE = 50;
const UNDO_SECONDS = 10;

export class Corrections {
  #total = 0;
  #oldest = null;

  constructor(setup) {
    this.setup = setup;
    byId("use").textContent = setup.trains
      ? "They stay on this site, and teach its models"
      : "They stay on this machine, and no run trains on them unless it joins a federation";
    byId("older").onclick = attempt(() => this.#more(), "view");
    byId("export").onclick = attempt(() => download("v1/feedback.csv", "corrections.csv"), "export");
    byId("delete-all").hidden = !setup.lead;
    byId("delete-all").onclick = attempt(() => this.#deleteAll(), "delete");
  }

  async count() {
    this.#total = (await call("GET", "v1/feedback?limit=0")).total;
    byId("stored").textContent = figure(this.#total);
    byId("none-stored").hidden = this.#total > 0;
    byId("export").disabled = byId("delete-all").disabled = !this.#total;
  }

  async show() {
    this.#oldest = null;
    await this.#more();
    await this.count();
  }

  async #more() {
    const before = this.#oldest ? `&before=${this.#oldest}` : "";
    const { corrections } = await call("GET", `v1/feedback?limit=${PAGE + 1}${before}`);
    const going = new Set(outbox.pending().map((change) => change.correction));
    const rows = corrections.slice(0, PAGE).filter(({ id }) => !going.has(id)).map((correction) => this.#row(correction));
    byId("stored-items")[before ? "append" : "replaceChildren"](...rows);
    if (before) rows[0]?.focus();
    this.#oldest = corrections[PAGE - 1]?.id;
    byId("older").hidden = corrections.length <= PAGE;
  }

  #row({ id, time, text, labels }) {
    const message = messageText(text);
    const row = element(
      "li",
      { className: "card", tabIndex: -1 },
      element(
        "div",
        { className: "verdict" },
        element("h3", {}, labels.map((label) => labelWords(label, this.setup)).join(" or ")),
        element("span", { className: "quiet" }, moment(time)),
        this.setup.lead && button("Delete", () => this.#delete(id, row), "danger harm"),
      ),
      labels.every((label) => this.setup.harmless.includes(label)) ? message : veiled(message),
    );
    return row;
  }

  /** What is deleted is gone for good, so the page waits a little before it asks. */
  async #delete(id, row) {
    const answer = outbox.post({ kind: "delete", correction: id, path: `v1/feedback/${id}`, delay: UNDO_SECONDS });
    const undo = button("Undo", answer.cancel, "harm");
    const stub = element("li", { className: "card" }, element("div", { className: "verdict" }, "Deleted.", undo));
    row.replaceWith(stub);
    undo.focus();
    const deleted = await answer;
    const focused = stub.contains(document.activeElement);
    const next = deleted ? (stub.nextElementSibling ?? byId("corrections-view")) : row;
    stub.replaceWith(...(deleted ? [] : [row]));
    if (focused) next.focus();
  }

  async #deleteAll() {
    await this.count();
    if (!confirm(`Delete ${counted(this.#total, "correction")}? This cannot be undone.`)) return;
    const { deleted } = await call("DELETE", "v1/feedback?all=true");
    byId("corrections-view").focus();
    await this.show();
    say(`Deleted ${counted(deleted, "correction")}.`);
  }
}
