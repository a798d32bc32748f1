// Who is abused again and again, by whom, and since when.

import { extent, filterLink } from "./card.js";
import { byId, counted, element, figure, moment, renew } from "./dom.js";
import { attempt } from "./notices.js";
import { call } from "./service.js";

const PAGE = 10;
const MOST_COUNTED = 1000;
const MOST_AT_ONCE = 100;

let size = PAGE;

function row(pattern) {
  const { target, target_name, source, by, authors, open, first, last } = pattern;
  const writer = ({ author, author_name, messages }) =>
    element("span", {}, filterLink({ target, author, source, status: "any" }, author_name ?? author), ` (${figure(messages)})`);
  const rest = authors - by.length;
  return element(
    "li",
    { className: "card", tabIndex: -1 },
    element(
      "div",
      { className: "verdict" },
      element("h3", { className: "name" }, filterLink({ target, source, status: "any" }, target_name ?? target)),
      source && element("span", { className: "note" }, source),
      element("span", {}, extent(pattern)),
      open
        ? filterLink({ target, source }, `${figure(open)}${open < MOST_COUNTED ? "" : " or more"} to review`, "harm")
        : filterLink({ target, source, status: "any" }, "All reviewed", "harm"),
    ),
    authors && element("p", { className: "origin" }, "By", ...by.map(writer), rest && `and ${counted(rest, "other")}`),
    element("p", { className: "quiet" }, "From ", moment(first), " to ", moment(last)),
  );
}

export async function showPatterns() {
  const found = [];
  for (let offset = 0; offset <= size && found.length === offset; offset += MOST_AT_ONCE) {
    const limit = Math.min(size + 1 - offset, MOST_AT_ONCE);
    found.push(...(await call("GET", `v1/patterns?limit=${limit}&offset=${offset}`)).targets);
  }
  const shown = found.slice(0, size);
  renew(byId("targets"), shown, () => shown.map(row));
  byId("no-targets").hidden = shown.length > 0;
  byId("more-targets").hidden = found.length <= size;
}

byId("more-targets").onclick = attempt(async () => {
  size += PAGE;
  await showPatterns();
  byId("targets").children[size - PAGE]?.focus();
}, "view");
