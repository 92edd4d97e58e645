/** One scan: a picture of each slice, head first, and a volume of codes that says which regions a voxel is in. */
export class Stack {
  #grey;

  /** Read a scan from its element on the page, once its pictures have loaded. */
  static async of(element) {
    const data = JSON.parse(element.querySelector("script").textContent);
    const packed = Uint8Array.from(atob(data.codes), (character) => character.charCodeAt(0));
    const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const codes = new Uint8Array(await new Response(inflated).arrayBuffer());
    const pictures = [...element.querySelectorAll(".pictures img")];
    return Object.assign(new Stack(), data, { element, codes, pictures, title: element.dataset.title });
  }

  /** The slice (axis 0), row (1) or column (2) at a share of the stack's extent. */
  indexAt(axis, share) {
    return clamp(Math.floor(share * this.shape[axis]), 0, this.shape[axis] - 1);
  }

  /** The share of the stack's extent at which the middle of a slice, row or column lies. */
  shareAt(axis, index) {
    return (clamp(index, 0, this.shape[axis] - 1) + 0.5) / this.shape[axis];
  }

  /** The picture and the codes of a slice (axis 0) or of the coronal plane through a row (axis 1). */
  plane(axis, index) {
    const [slices, rows, width] = this.shape;
    if (axis === 0) {
      const codes = this.codes.subarray(index * rows * width, (index + 1) * rows * width);
      return { picture: this.pictures[index], codes, width, height: rows };
    }
    this.#grey ??= this.#decode();
    const codes = new Uint8Array(slices * width);
    const pixels = new ImageData(width, slices);
    for (let at = 0; at < codes.length; at++) {
      const voxel = (Math.floor(at / width) * rows + index) * width + (at % width);
      codes[at] = this.codes[voxel];
      pixels.data[4 * at] = pixels.data[4 * at + 1] = pixels.data[4 * at + 2] = this.#grey[voxel];
      pixels.data[4 * at + 3] = 255;
    }
    const picture = new OffscreenCanvas(width, slices);
    picture.getContext("2d").putImageData(pixels, 0, 0);
    return { picture, codes, width, height: slices };
  }

  #decode() {
    const [, rows, columns] = this.shape;
    const size = rows * columns;
    const grey = new Uint8Array(this.codes.length);
    const context = new OffscreenCanvas(columns, rows).getContext("2d", { willReadFrequently: true });
    this.pictures.forEach((picture, slice) => {
      context.drawImage(picture, 0, 0, columns, rows);
      const { data } = context.getImageData(0, 0, columns, rows);
      for (let at = 0; at < size; at++) grey[slice * size + at] = data[4 * at];
    });
    return grey;
  }
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** A region's area, outline and centre in a plane, in units of its pixels. A lobe's outline is only its fissures. */
export function shapeOf(region, { codes, width, height }) {
  const isMember = new Uint8Array(256);
  for (const code of region.codes) isMember[code] = 1;
  const shape = { region, area: new Path2D(), outline: new Path2D(), size: 0, x: 0, y: 0 };
  const codeAt = (x, y) => (x < 0 || y < 0 || x >= width || y >= height ? 0 : codes[y * width + x]);

  // Marching squares: (x, y) is the corner between four pixels, a and b above it and c and d below it.
  for (let y = 0; y <= height; y++) {
    for (let x = 0, a = 0, c = 0, start = 0; x <= width; x++) {
      const b = codeAt(x, y - 1);
      const d = codeAt(x, y);
      if (isMember[d] > isMember[c]) start = x;
      if (isMember[d] < isMember[c]) {
        shape.area.rect(start, y, x - start, 1);
        shape.size += x - start;
        shape.x += ((x - start) * (start + x)) / 2;
        shape.y += (x - start) * (y + 0.5);
      }
      const inside = isMember[a] + isMember[b] + isMember[c] + isMember[d];
      if (inside % 4 && (region.kind !== "lobe" || (a && b && c && d))) {
        const sides = [
          [a, b, x, y - 0.5],
          [b, d, x + 0.5, y],
          [d, c, x, y + 0.5],
          [c, a, x - 0.5, y],
        ];
        sides
          .filter(([one, other]) => isMember[one] !== isMember[other])
          .forEach(([, , ...point], n) => {
            shape.outline[n % 2 ? "lineTo" : "moveTo"](...point);
          });
      }
      a = b;
      c = d;
    }
  }
  return { ...shape, x: shape.x / shape.size, y: shape.y / shape.size };
}
