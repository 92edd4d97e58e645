import { drawProfile, Pane } from "./pane.js";
import { clamp, Stack } from "./stack.js";

const OVERLAYS = ["outline", "fill", "none"];
const MAX_ZOOM = 12;
const byId = (id) => document.getElementById(id);

await new Promise((resolve) => addEventListener("load", resolve));
const { landmarks, hasSides } = JSON.parse(byId("settings").textContent);
const stacks = await Promise.all([...document.querySelectorAll(".scan")].map(Stack.of));
const [viewer, slider, lobesButton] = ["viewer", "slider", "show-lobes"].map(byId);
const overlayButtons = [...viewer.querySelectorAll("[data-overlay]")];
const landmarkButtons = [...viewer.querySelectorAll("#landmarks button")];

/** What is shown. Every pane draws from it, which is what links them. */
const view = { point: [], centre: [], zoom: 1, overlay: "outline", lobes: true, landmark: 0, hasSides };
const panes = stacks.flatMap((stack) =>
  [...stack.element.querySelectorAll(".axial, .coronal")].map((canvas, axis) => new Pane(canvas, stack, axis, view)),
);
const profileOf = (pane) => pane.axis === 1 && pane.stack.element.querySelector(".profile");

function show(changes = {}) {
  Object.assign(view, changes);
  for (const pane of panes) {
    pane.draw();
    if (profileOf(pane)) drawProfile(profileOf(pane), pane);
  }
  viewer.classList.toggle("zoomed", view.zoom > 1);
  for (const button of overlayButtons) button.ariaPressed = button.dataset.overlay === view.overlay;
  if (lobesButton) Object.assign(lobesButton, { ariaPressed: view.lobes, disabled: view.overlay === "none" });
  if (!slider) return;
  const slice = stacks[0].indexAt(0, view.point[0]);
  const number = stacks[0].numbers[slice];
  Object.assign(slider, { max: stacks[0].shape[0] - 1, value: slice, ariaValueText: `Slice ${number}` });
  byId("number").textContent = number;
  landmarkButtons.forEach((button, n) => {
    button.ariaCurrent = n === view.landmark && slice === landmarks[n].point[0];
  });
}

function step({ stack, axis }, count) {
  show({ point: view.point.with(axis, stack.shareAt(axis, stack.indexAt(axis, view.point[axis]) + count)) });
}

function goTo(landmark) {
  const point = landmarks[landmark].point.map((index, axis) => stacks[0].shareAt(axis, index));
  show({ landmark, point, centre: [...point] });
}

/** Zoom, keeping in place what lies at a position on a pane. */
function zoomAt(pane, x, y, factor) {
  const point = pane.pointAt(x, y);
  view.zoom = clamp(view.zoom * factor, 1, MAX_ZOOM);
  const { left, top, width, height } = pane.box;
  pane.pan(x - left - point[2] * width, y - top - point[pane.upright] * height);
  show();
}

function zoomBy(factor) {
  show({ zoom: clamp(view.zoom * factor, 1, MAX_ZOOM), centre: view.zoom > 1 ? view.centre : [...view.point] });
}

/** A notch of a wheel is one step. A trackpad sends many small turns, which add up to one. */
function onWheel(canvas, pane, stepped = pane) {
  let [turned, last] = [0, -Infinity];
  canvas.addEventListener(
    "wheel",
    (event) => {
      const isZoom = event.ctrlKey || event.metaKey;
      if (!event.deltaY || (!isZoom && !slider)) return;
      event.preventDefault();
      const distance = event.deltaMode ? 40 * event.deltaY : event.deltaY;
      if (isZoom) return zoomAt(pane, event.offsetX, event.offsetY, Math.exp(-clamp(distance, -25, 25) / 100));
      turned += distance;
      if (Math.abs(turned) >= 30 || event.timeStamp - last > 100) {
        step(stepped, Math.sign(distance));
        turned = 0;
      }
      last = event.timeStamp;
    },
    { passive: false },
  );
}

/** Call `pick` on a click. A drag calls `drag` with the distance moved, or goes on picking if there is nothing to pan. */
function onPointer(canvas, pick, drag) {
  let [from, isDragging] = [null, false];
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [from, isDragging] = [event, false];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!from) return;
    const [x, y] = [event.clientX - from.clientX, event.clientY - from.clientY];
    isDragging ||= Math.hypot(x, y) > 3;
    if (!isDragging) return;
    from = event;
    if (drag && view.zoom > 1) drag(x, y);
    else pick(event);
  });
  canvas.addEventListener("pointerup", (event) => from && !isDragging && pick(event));
  canvas.addEventListener("lostpointercapture", () => {
    from = null;
  });
}

function panBy(pane, x, y) {
  pane.pan(x, y);
  show();
}

function actionOf({ key, shiftKey, target }) {
  const pane = panes.find(({ canvas }) => canvas === target) ?? panes[0];
  const [x, y] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [0, 0];
  const count = x + y || { PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[key];
  if (count && !viewer.contains(target) && (!x || target.closest(".scroll"))) return null; // These scroll the page.
  if (shiftKey && x + y) return () => panBy(pane, -40 * x, -40 * y);
  if (count) return slider && (() => step(pane, count));
  return {
    o: () => show({ overlay: OVERLAYS[(OVERLAYS.indexOf(view.overlay) + 1) % OVERLAYS.length] }),
    l: () => lobesButton?.click(),
    w: () => goTo(0),
    j: () => goTo((view.landmark + (shiftKey ? landmarks.length - 1 : 1)) % landmarks.length),
    "+": () => zoomBy(1.5),
    "=": () => zoomBy(1.5),
    "-": () => zoomBy(1 / 1.5),
    0: () => zoomBy(0),
  }[key.toLowerCase()];
}

for (const pane of panes) {
  const [profile, axial] = [profileOf(pane), panes.find(({ stack }) => stack === pane.stack)];
  const pointOf = (event) => pane.pointAt(event.offsetX, event.offsetY);
  onWheel(pane.canvas, pane);
  onPointer(
    pane.canvas,
    (event) => show({ point: pointOf(event) }),
    (x, y) => panBy(pane, x, y),
  );
  if (!profile) continue;
  onWheel(profile, pane, axial);
  onPointer(profile, (event) => show({ point: view.point.with(0, pointOf(event)[0]) }));
}
for (const button of overlayButtons) button.addEventListener("click", () => show({ overlay: button.dataset.overlay }));
for (const [n, button] of landmarkButtons.entries()) button.addEventListener("click", () => goTo(n));
for (const [id, factor] of Object.entries({ "zoom-in": 1.5, "zoom-out": 1 / 1.5, "zoom-fit": 0 })) {
  byId(id).addEventListener("click", () => zoomBy(factor));
}
lobesButton?.addEventListener("click", () => show({ lobes: !view.lobes }));
slider?.addEventListener("input", () =>
  show({ point: view.point.with(0, stacks[0].shareAt(0, slider.valueAsNumber)) }),
);
addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});

// The pictures get the height that the header, the warnings and the controls leave on the first screen.
const scans = viewer.querySelector(".scans");
scans.style.setProperty(
  "--taken",
  `${Math.min(viewer.offsetTop, 240) + viewer.offsetHeight - scans.offsetHeight + 8}px`,
);
goTo(0);
new ResizeObserver(() => scans.offsetHeight && show()).observe(scans);
panes[0].canvas.focus({ preventScroll: true, focusVisible: false });
viewer.ariaBusy = false;
