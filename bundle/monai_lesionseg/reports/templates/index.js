import {
  addressOf,
  answerRequest,
  cases,
  groups,
  isAmong,
  isShown,
  marks,
  pageOf,
  reviewable,
  sorted,
  state,
} from "./cohort.js";

/** Rows are added in batches as the reader nears the end, since laying out thousands at once takes seconds. */
const BATCH = 30;
const REVIEWS = { accepted: "✓ Accept", "to correct": "✎ To correct" };
const byId = (id) => document.getElementById(id);
const counted = (count) => count.toLocaleString("en");

let thumbnails;
let listed = [];
let drawn = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function rowOf(item) {
  const failed = item.group === "failed";
  const link = (properties, child) => element("a", { href: pageOf(item), ...properties }, child);
  const picture = thumbnails.has(item.name) && element("img", { src: thumbnails.get(item.name), alt: "" });
  const flags = [failed && "Failed", item.corrected && "Corrected", item.warned && "Warned"].filter(Boolean);
  const row = element(
    "tr",
    { className: flags.join(" ").toLowerCase() },
    element("td", { className: "thumbnail" }, picture && link({ tabIndex: -1, ariaHidden: true }, picture)),
    element(
      "th",
      { scope: "row" },
      failed ? item.name : link({}, item.name),
      element("small", { title: item.source }, element("bdi", {}, item.source)),
    ),
    ...item.texts.map((text) => element("td", {}, !failed && text)),
    element("td", { className: "text note" }, ...flags.map((flag) => element("b", {}, `${flag} `)), item.note),
  );
  if (reviewable) row.append(element("td", { className: "review" }, !failed && reviewButtons(item, row)));
  return row;
}

function reviewButtons(item, row) {
  const buttons = Object.entries(REVIEWS).map(([value, text]) =>
    element("button", { type: "button", value, ariaPressed: marks.of(item) === value }, text),
  );
  for (const button of buttons) {
    button.addEventListener("click", () => {
      marks.set(item, marks.of(item) === button.value ? "" : button.value);
      for (const each of buttons) each.ariaPressed = marks.of(item) === each.value;
      for (const link of row.querySelectorAll("a")) link.href = pageOf(item);
      showCounts();
    });
  }
  return element("span", { className: "group", role: "group", ariaLabel: `Review of ${item.name}` }, ...buttons);
}

function drawUpTo(count) {
  const table = byId("cases");
  for (; drawn < Math.min(count, listed.length); drawn++) {
    const { group } = listed[drawn];
    if (groups.length > 1 && group !== listed[drawn - 1]?.group) {
      const title = `${new Map(groups).get(group)} (${counted(listed.filter((item) => item.group === group).length)})`;
      const colSpan = table.rows[0].cells.length;
      table.tBodies[0].append(element("tr", { className: "heading" }, element("th", { colSpan }, title)));
    }
    table.tBodies[0].append(rowOf(listed[drawn]));
  }
  byId("more").hidden = drawn === listed.length;
}

function tell(message) {
  Object.assign(byId("message"), { textContent: message, hidden: !message });
}

function showCounts() {
  for (const button of byId("filters").children) {
    button.firstChild.textContent = counted(cases.filter((item) => isAmong(button.dataset.show, item)).length);
    button.ariaPressed = button.dataset.show === (state.show || "all");
  }
  if (!reviewable) return;
  byId("download").disabled = !cases.some((item) => marks.of(item));
  if (!marks.isKept)
    tell("This browser does not keep marks. Make them on this page, and download them before you leave.");
}

function list(changes = {}) {
  Object.assign(state, changes);
  history.replaceState(null, "", addressOf());
  [listed, drawn] = [sorted().filter(isShown), 0];
  byId("cases").tBodies[0].replaceChildren();
  drawUpTo(BATCH);
  byId("shown").textContent = `${counted(listed.length)} of ${counted(cases.length)} shown`;
  for (const { dataset, parentNode } of document.querySelectorAll("[data-sort]")) {
    parentNode.ariaSort = dataset.sort === state.sort ? (state.down ? "descending" : "ascending") : null;
  }
  showCounts();
}

/** Figures sort from the highest down at first, and text from A. A second click turns the order round. */
function sortBy(sort) {
  const down = sort === state.sort ? !state.down : !Number.isNaN(Number(sort));
  list({ sort, down: down ? "1" : "" });
}

function download() {
  const file = new Blob([marks.asCsv(cases)], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "review.csv" }).click();
}

function refresh() {
  const count = drawn;
  marks.reload();
  list();
  drawUpTo(count);
}

function start({ from, message }) {
  thumbnails = new Map(Object.entries(JSON.parse(byId("thumbnails").textContent)));
  for (const button of byId("filters").children) {
    button.addEventListener("click", () => list({ show: button.ariaPressed === "true" ? "" : button.dataset.show }));
  }
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.addEventListener("click", () => sortBy(button.dataset.sort));
  }
  byId("search").value = state.text;
  byId("search").addEventListener("input", ({ target }) => list({ text: target.value }));
  byId("download")?.addEventListener("click", download);
  byId("more").addEventListener("click", () => drawUpTo(drawn + BATCH));
  const nearEnd = (entries) => entries.at(-1).isIntersecting && drawUpTo(drawn + BATCH);
  new IntersectionObserver(nearEnd, { rootMargin: "600px" }).observe(byId("more"));
  addEventListener("beforeprint", () => drawUpTo(Infinity));
  addEventListener("storage", refresh);
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());

  tell(message ?? "");
  list();
  if (message || !listed.includes(from)) return;
  drawUpTo(listed.indexOf(from) + 1);
  const row = byId("cases").querySelectorAll("tbody tr:not(.heading)")[listed.indexOf(from)];
  row.classList.add("visited");
  row.querySelector("th a")?.focus();
}

const answer = answerRequest();
if (answer.to) location.replace(pageOf(answer.to));
else if (document.readyState === "loading") addEventListener("DOMContentLoaded", () => start(answer));
else start(answer);
