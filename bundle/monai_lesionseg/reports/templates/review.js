// A case's page knows no other case, and some browsers give each file a storage of its own. So its links lead to the
// index, which records a mark and forwards to the neighbour. The address carries the index's order and filters along.
const nav = document.getElementById("review");
const given = new URLSearchParams(location.hash.slice(1));
const links = [...nav.querySelectorAll("a")];

// A page that was copied out of its case's folder has no index above it.
const folder = decodeURIComponent(location.pathname.split("/").at(-2));
nav.hidden = folder.normalize() !== nav.dataset.case.normalize();

function showMark(mark) {
  for (const link of links) link.ariaCurrent = link.dataset.mark === mark;
}

for (const link of links) {
  const { go, mark } = link.dataset;
  const request = new URLSearchParams({
    ...Object.fromEntries(given),
    case: nav.dataset.case,
    go,
    ...(mark && { mark }),
  });
  link.hash = request.toString();
  link.addEventListener("click", () => {
    if (!mark) return;
    given.set("marked", mark); // The browser's Back button then finds the mark shown.
    history.replaceState(null, "", `#${given}`);
    showMark(mark);
  });
}
showMark(given.get("marked"));

addEventListener("keydown", (event) => {
  if (nav.hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  links.find((link) => link.dataset.key === event.key.toLowerCase())?.click();
});
