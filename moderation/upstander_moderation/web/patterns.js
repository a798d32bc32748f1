// Who is abused again and again, by whom, and since when.

import { extent, filterLink } from "./card.js";
import { byId, counted, element, figure, moment } from "./dom.js";
import { attempt } from "./notices.js";
import { call } from "./service.js";

const PAGE = 10;
const MOST_COUNTED = 1000;

function row(pattern) {
  const { target, target_name, by, authors, open, first, last } = pattern;
  const writer = ({ author, author_name, messages }) =>
    element("span", {}, filterLink({ target, author }, author_name ?? author), ` (${figure(messages)})`);
  const rest = authors - by.length;
  return element(
    "li",
    { className: "card", tabIndex: -1 },
    element(
      "div",
      { className: "verdict" },
      element("h3", { className: "name" }, element("bdi", {}, target_name ?? target)),
      element("span", {}, extent(pattern)),
      open
        ? filterLink({ target }, `${figure(open)}${open < MOST_COUNTED ? "" : " or more"} to review`, "harm")
        : filterLink({ target, status: "decided" }, "All reviewed", "harm"),
    ),
    authors && element("p", { className: "origin" }, "By", ...by.map(writer), rest && `and ${counted(rest, "other")}`),
    element("p", { className: "quiet" }, "From ", moment(first), " to ", moment(last)),
  );
}

async function load(offset) {
  const { targets } = await call("GET", `v1/patterns?limit=${PAGE + 1}&offset=${offset}`);
  const rows = targets.slice(0, PAGE).map(row);
  byId("targets")[offset ? "append" : "replaceChildren"](...rows);
  if (offset) rows[0]?.focus();
  byId("no-targets").hidden = offset + rows.length > 0;
  byId("more-targets").hidden = targets.length <= PAGE;
}

export const showPatterns = () => load(0);

byId("more-targets").onclick = attempt(() => load(byId("targets").children.length), "view");
