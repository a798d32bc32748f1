// The corrections that are stored, to read, export and delete.

import { messageText } from "./card.js";
import { button, byId, counted, element, figure, moment, spoken } from "./dom.js";
import { attempt, say } from "./notices.js";
import { call, send } from "./service.js";
import { veiled } from "./veil.js";

const PAGE = 50;

export class Corrections {
  #total = 0;
  #oldest = null;

  constructor(setup) {
    this.setup = setup;
    byId("use").textContent = setup.trains
      ? "They stay on this site, and join its next run"
      : "They stay on this machine, and no run trains on them";
    byId("older").onclick = attempt(() => this.#more());
    byId("export").onclick = attempt(download);
    byId("delete-all").onclick = attempt(() => this.#deleteAll());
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
    const rows = corrections.slice(0, PAGE).map((correction) => this.#row(correction));
    byId("stored-items")[before ? "append" : "replaceChildren"](...rows);
    if (before) rows[0]?.focus();
    this.#oldest = corrections[PAGE - 1]?.id;
    byId("older").hidden = corrections.length <= PAGE;
  }

  #row({ id, time, text, label }) {
    const message = messageText(text);
    const remove = attempt(async () => {
      // A correction that someone else has deleted is just as gone.
      await call("DELETE", `v1/feedback/${id}`).catch((error) => {
        if (error.status !== 404) throw error;
      });
      (row.nextElementSibling ?? byId("corrections-view")).focus();
      row.remove();
      await this.count();
      say("Deleted.");
    }, `correction ${id}`);
    const row = element(
      "li",
      { className: "card", tabIndex: -1 },
      element(
        "div",
        { className: "verdict" },
        element("h3", {}, spoken(label)),
        element("span", { className: "quiet" }, moment(time)),
        button("Delete", remove, "danger harm"),
      ),
      this.setup.harmless.includes(label) ? message : veiled(message),
    );
    return row;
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

// A plain link could not carry the token.
async function download() {
  const href = URL.createObjectURL(await (await send("GET", "v1/feedback.csv")).blob());
  element("a", { href, download: "corrections.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
