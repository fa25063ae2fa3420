// Lays Gaussians out as the renderer's textures hold them: in layers of TEXTURE_WIDTH columns, four numbers a texel.
//   centres:   x, y, z and opacity. Floats, as a sky may be very far off.
//   shapes:    the quaternion; the three log scales and the log of the harmonics' range; the base colour.
//   harmonics: a layer for each coefficient above band 0, as a share of that range.

/** @import { Source, Strip } from "./types" */

export const TEXTURE_WIDTH = 2048;
export const SHAPE_LAYERS = 3;
export const LOG_STEPS = 1024; // in a unit of a logarithm
export const COLOUR_STEPS = 2048; // from black to white

/** @type {(degree: number) => number} */
export const harmonicLayers = (degree) => (degree + 1) ** 2 - 1;

/** @type {(count: number) => number} */
export const textureRows = (count) => Math.max(1, Math.ceil(count / TEXTURE_WIDTH));

/** @type {(value: number) => number} */
const toShort = (value) => Math.max(-32767, Math.min(32767, Math.floor(value + 0.5)));

/** @type {(source: Source, first: number, count: number) => Strip} */
function packStrip(source, first, count) {
  const layer = 4 * TEXTURE_WIDTH;
  const higher = harmonicLayers(source.degree);
  const centres = new Float32Array(layer);
  const shapes = new Int16Array(SHAPE_LAYERS * layer);
  const harmonics = new Int8Array(higher * layer);
  for (let at = 0; at < 4 * count; at += 4) {
    const a = source.attributes(first + at / 4);
    for (let i = 0; i < 3; i++) {
      centres[at + i] = a[i];
      shapes[layer + at + i] = toShort(LOG_STEPS * a[3 + i]);
      shapes[2 * layer + at + i] = toShort(COLOUR_STEPS * (0.5 + 0.28209479177387814 * a[11 + i]));
    }
    centres[at + 3] = 1 / (1 + Math.exp(-a[10]));
    const length = Math.sqrt(a[6] * a[6] + a[7] * a[7] + a[8] * a[8] + a[9] * a[9]);
    for (let i = 0; i < 4; i++) shapes[at + i] = toShort((32767 * a[6 + i]) / length);

    let range = 1e-6;
    for (let i = 14; i < a.length; i++) range = Math.max(range, Math.abs(a[i]));
    shapes[layer + at + 3] = toShort(LOG_STEPS * Math.log(range));
    const gain = 127 / range;
    for (let i = 14, to = at; i < a.length; i += 3, to += layer) {
      for (let c = 0; c < 3; c++) harmonics[to + c] = ((gain * a[i + c] + 128.5) | 0) - 128;
    }
  }
  return { count, centres, shapes, harmonics };
}

/** @type {(source: Source) => Strip[]} */
export const packStrips = (source) =>
  Array.from({ length: textureRows(source.count) }, (_, row) =>
    packStrip(source, row * TEXTURE_WIDTH, Math.min(TEXTURE_WIDTH, source.count - row * TEXTURE_WIDTH)),
  );

/** @type {(strips: Strip[]) => Transferable[]} */
export const buffersOf = (strips) =>
  strips.flatMap(({ centres, shapes, harmonics }) => [centres.buffer, shapes.buffer, harmonics.buffer]);
