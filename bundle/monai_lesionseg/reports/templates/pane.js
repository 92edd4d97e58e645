import { clamp, shapeOf } from "./stack.js";

const LINE_WIDTHS = { lobe: 1, lung: 1, lesion: 1.75 };
const FILL_OPACITIES = { lobe: 0, lung: 0.14, lesion: 0.45 };

/**
 * A canvas that shows the planes of a stack across one axis: 0 for axial and 1 for coronal.
 * The view's `point` and `centre` are shares of the extent along the slices, rows and columns.
 */
export class Pane {
  #plane;

  constructor(canvas, stack, axis, view) {
    Object.assign(this, { canvas, stack, axis, view, upright: 1 - axis });
  }

  /** Where the whole plane lies on the canvas, in CSS pixels and in its true proportions. */
  get box() {
    const { clientWidth, clientHeight } = this.canvas;
    const [wide, high] = [2, this.upright].map((axis) => this.stack.shape[axis] * this.stack.spacing[axis]);
    const scale = this.view.zoom * Math.min(clientWidth / wide, clientHeight / high);
    const [width, height] = [wide * scale, high * scale];
    const start = (room, size, centre) =>
      size <= room ? (room - size) / 2 : clamp(room / 2 - centre * size, room - size, 0);
    const left = start(clientWidth, width, this.view.centre[2]);
    return { left, top: start(clientHeight, height, this.view.centre[this.upright]), width, height };
  }

  /** The view's point, moved within this plane to a place on the canvas. */
  pointAt(x, y) {
    const { left, top, width, height } = this.box;
    return this.view.point.with(2, clamp((x - left) / width, 0, 1)).with(this.upright, clamp((y - top) / height, 0, 1));
  }

  /** Move the picture by so many CSS pixels. */
  pan(x, y) {
    const { left, top, width, height } = this.box;
    this.view.centre[2] = (this.canvas.clientWidth / 2 - left - x) / width;
    this.view.centre[this.upright] = (this.canvas.clientHeight / 2 - top - y) / height;
  }

  draw() {
    const { stack, view, box } = this;
    const index = stack.indexAt(this.axis, view.point[this.axis]);
    if (this.#plane?.index !== index) {
      const plane = stack.plane(this.axis, index);
      this.#plane = { ...plane, index, shapes: stack.regions.map((region) => shapeOf(region, plane)) };
    }
    const context = cleared(this.canvas);
    context.drawImage(this.#plane.picture, box.left, box.top, box.width, box.height);
    if (view.overlay !== "none") {
      this.#drawRegions(context, box);
      if (stack.total > 1) this.#drawPoint(context, box);
    }

    const place = this.axis ? "Coronal" : stack.total > 1 && `Slice ${stack.numbers[index]}`;
    const zoom = view.zoom > 1 && `${view.zoom.toFixed(1)}×`;
    write(context, [stack.title, place, zoom].filter(Boolean).join(" · "), 8, 14, "left");
    if (view.hasSides) {
      write(context, "R", 8, this.canvas.clientHeight / 2, "left");
      write(context, "L", this.canvas.clientWidth - 8, this.canvas.clientHeight / 2, "right");
    }
  }

  #drawRegions(context, { left, top, width, height }) {
    const toCanvas = new DOMMatrix([width / this.#plane.width, 0, 0, height / this.#plane.height, left, top]);
    const placed = (path) => {
      const moved = new Path2D();
      moved.addPath(path, toCanvas);
      return moved;
    };
    const shapes = this.#plane.shapes.filter(({ region, size }) => size && (this.view.lobes || region.kind !== "lobe"));
    for (const { region, area, outline } of shapes) {
      const line = placed(outline);
      if (this.view.overlay === "fill") {
        context.fillStyle = `rgb(${region.colour.join(" ")} / ${FILL_OPACITIES[region.kind]})`;
        context.fill(placed(area));
      }
      // A dark edge sets a lesion's line apart by its shape too, and keeps it visible on any colour.
      if (region.kind === "lesion") stroke(context, line, "rgb(0 0 0 / 0.6)", LINE_WIDTHS.lesion + 1.5);
      stroke(context, line, `rgb(${region.colour.join(" ")})`, LINE_WIDTHS[region.kind]);
    }
    for (const { region, size, x, y } of shapes) {
      const at = toCanvas.transformPoint({ x, y });
      if (region.kind === "lobe" && size * toCanvas.a * toCanvas.d > 2000) write(context, region.name, at.x, at.y);
    }
  }

  /** The line at which the other view cuts this one, with a gap at the chosen point. */
  #drawPoint(context, { left, top, width, height }) {
    const [x, y] = [left + this.view.point[2] * width, top + this.view.point[this.upright] * height];
    context.setLineDash([4, 5]);
    const line = new Path2D(
      `M${x - 14} ${y}H${Math.min(left, x - 14)}M${x + 14} ${y}H${Math.max(left + width, x + 14)}`,
    );
    stroke(context, line, "rgb(255 255 255 / 0.45)", 1);
    context.setLineDash([]);
    stroke(context, new Path2D(`M${x} ${y - 20}v10M${x} ${y + 20}v-10`), "rgb(255 255 255 / 0.8)", 1);
  }
}

/** The area of the mask and of its lesions in each slice, level with the coronal view beside it. */
export function drawProfile(canvas, { stack, view, box: { top, height } }) {
  const context = cleared(canvas);
  const [step, scale] = [height / stack.shape[0], (canvas.clientWidth - 8) / Math.max(1, ...stack.areas)];
  const fill = (areas, colour) => {
    const steps = areas.map((area) => `H${4 + area * scale}v${step}`).join("");
    context.fillStyle = colour;
    context.fill(new Path2D(`M4 ${top}${steps}H4Z`));
  };
  fill(stack.areas, "#4c5d73");
  const lesions = stack.regions.filter((region) => region.kind === "lesion");
  lesions.forEach((region, n) => {
    const stacked = stack.areas.map((_, z) => stack.lesionAreas.slice(n).reduce((sum, areas) => sum + areas[z], 0));
    fill(stacked, `rgb(${region.colour.join(" ")})`);
  });
  stroke(context, new Path2D(`M0 ${top + view.point[0] * height}H${canvas.clientWidth}`), "#fff", 1);
  write(context, "Area", 4, 14, "left");
}

/** An empty context that counts in CSS pixels and draws at the screen's full resolution. */
function cleared(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const font = "600 12px system-ui, sans-serif";
  return Object.assign(context, {
    font,
    textBaseline: "middle",
    lineCap: "round",
    lineJoin: "round",
    imageSmoothingQuality: "high",
  });
}

function stroke(context, path, strokeStyle, lineWidth) {
  Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
}

function write(context, text, x, y, textAlign = "center") {
  Object.assign(context, { textAlign, fillStyle: "#fff", strokeStyle: "#000", lineWidth: 3 });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}
