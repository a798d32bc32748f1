// Is it working? The backlog, and how the verdicts stood up to moderators.

import { filterLink } from "./card.js";
import { byId, counted, duration, element, figure, renew } from "./dom.js";

const GROUPS = {
  flag: "Flagged",
  review: "Sent to review",
  sample: "Allowed, from the random sample",
  allow: "Allowed, but queued all the same",
};

const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}% (${figure(part)})` : "–");

const listed = (outcome, words) => (words === "–" ? words : filterLink({ status: "decided", outcome }, words));

function delivery(name, noun, { waiting, problem }) {
  return problem ? `${name}: ${counted(waiting, noun)} not sent (${problem}).` : `${name}: working.`;
}

export function showSummary({ backlog, outcomes, webhook, alerts, keep_days, sample_share }, { fetch_languages }) {
  const { decided, overruled } = outcomes.flag;
  const tiles = {
    Waiting: figure(backlog.open),
    "Threats and people at risk": figure(backlog.danger),
    "Longest wait": backlog.oldest ? duration(backlog.oldest, Date.now()) : "–",
    "Flags overruled": listed("overruled", share(overruled, decided)),
    "Missed, in the sample": listed("missed", share(outcomes.sample.harmful, outcomes.sample.decided)),
  };
  const tile = ([name, value]) =>
    element("div", { className: "panel" }, element("dt", { className: "quiet" }, name), element("dd", {}, value));
  renew(byId("tiles"), [backlog, outcomes, tiles["Longest wait"]], () => Object.entries(tiles).map(tile));

  const row = ([group, name]) => {
    const { decided, harmful, overruled } = outcomes[group];
    const cells = [figure(decided), share(harmful, decided), share(overruled, decided)];
    return element("tr", {}, element("th", { scope: "row" }, name), ...cells.map((cell) => element("td", {}, cell)));
  };
  byId("outcomes").replaceChildren(...Object.entries(GROUPS).map(row));

  byId("facts").textContent = [
    `Messages are deleted after ${counted(keep_days, "day")}, but not cases or undecided danger.`,
    `The sample takes about ${figure(100 * sample_share)}% of allowed messages.`,
    backlog.unread && !fetch_languages ? `Allowed unread, for their language: ${counted(backlog.unread, "message")}.` : "",
    alerts ? delivery("Alerts", "alert", alerts) : "Nobody is alerted to danger until the operator runs upstander alerts add.",
    webhook ? delivery("Webhook", "report", webhook) : "No webhook is set.",
  ].join(" ");
}
