// Is it working? The backlog, and how the verdicts stood up to moderators.

import { byId, counted, duration, element, figure } from "./dom.js";

const GROUPS = {
  flag: "Flagged",
  review: "Sent to review",
  sample: "Allowed, from the random sample",
  allow: "Allowed, but queued all the same",
};

const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}% (${figure(part)})` : "–");

export function showSummary({ backlog, outcomes, webhook, keep_days, sample_share }) {
  const { decided, overruled } = outcomes.flag;
  const tiles = {
    Waiting: figure(backlog.open),
    "Threats and self-harm": figure(backlog.danger),
    "Longest wait": backlog.oldest ? duration(backlog.oldest, Date.now()) : "–",
    "Flags overruled": share(overruled, decided),
    "Missed, in the sample": share(outcomes.sample.harmful, outcomes.sample.decided),
  };
  const tile = ([name, value]) =>
    element("div", { className: "panel" }, element("dt", { className: "quiet" }, name), element("dd", {}, value));
  byId("tiles").replaceChildren(...Object.entries(tiles).map(tile));

  const row = ([group, name]) => {
    const { decided, harmful, overruled } = outcomes[group];
    const cells = [figure(decided), share(harmful, decided), share(overruled, decided)];
    return element("tr", {}, element("th", { scope: "row" }, name), ...cells.map((cell) => element("td", {}, cell)));
  };
  byId("outcomes").replaceChildren(...Object.entries(GROUPS).map(row));

  const failing = webhook?.problem ? `, and the oldest failed (${webhook.problem})` : "";
  byId("facts").textContent = [
    `Messages are deleted after ${counted(keep_days, "day")}.`,
    `The sample takes ${figure(100 * sample_share)}% of allowed messages.`,
    webhook ? `Webhook: ${counted(webhook.waiting, "report")} to send${failing}.` : "No webhook is set.",
  ].join(" ");
}
