import { Marks } from "./marks.js";

export const { cases, groups, reviewable } = JSON.parse(document.getElementById("cohort").textContent);
export const marks = new Marks();
const request = new URLSearchParams(location.hash.slice(1));

/** The order and the filters. They live in the address, so that they last while a reviewer goes from case to case. */
export const state = Object.fromEntries(["show", "text", "sort", "down"].map((key) => [key, request.get(key) ?? ""]));

export function addressOf(more = {}) {
  return `#${new URLSearchParams(Object.entries({ ...state, ...more }).filter(([, value]) => value))}`;
}

export function pageOf(item) {
  const page = item.group === "pairs" ? "change.html" : "report.html";
  return `./${encodeURIComponent(item.name.toWellFormed())}/${page}${addressOf({ marked: marks.of(item) })}`;
}

export function isAmong(show, item) {
  if (show === "warned" || show === "corrected") return item[show];
  if (show === "unmarked") return item.group !== "failed" && !marks.of(item);
  return ["", "all", item.group, marks.of(item)].includes(show);
}

export function isShown(item) {
  const text = `${item.name} ${item.source} ${item.note}`.toLowerCase();
  return (
    isAmong(state.show, item) &&
    state.text
      .toLowerCase()
      .split(" ")
      .every((word) => text.includes(word))
  );
}

/** Every case, group by group. Those without a value in the sorted column come last in either direction. */
export function sorted() {
  const keyOf =
    { name: (item) => item.name, note: (item) => item.note || null, review: (item) => marks.of(item) || null }[
      state.sort
    ] ?? ((item) => item.values[state.sort] ?? null);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b) * (state.down ? -1 : 1);
  const ordered = cases
    .map((item) => [keyOf(item), item])
    .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : compare(a, b)))
    .map(([, item]) => item);
  return groups.flatMap(([group]) => ordered.filter((item) => item.group === group));
}

/** Do what a link on a case's page asks: record its mark, and find the case to go on to, if there is one. */
export function answerRequest() {
  const [order, go, mark] = [sorted(), request.get("go"), request.get("mark")];
  const from = cases.find((item) => item.name === request.get("case"));
  if (!from) return {};
  if (["accepted", "to correct"].includes(mark)) marks.set(from, mark);
  if (go === "index" || (mark && !marks.isKept)) return { from };
  if (go === "previous") order.reverse();
  const to = order.slice(order.indexOf(from) + 1).find((item) => item.group !== "failed" && isShown(item));
  return { from, to, message: `${from.name} is the ${go === "previous" ? "first" : "last"} case in this list.` };
}
