// The predicted columns of an .eagles file, in the names of docs/format.md.

import { bits, check, lim, newModels, newNumberModels } from "./entropy.js";
import { findNeighbours, WINDOW } from "./octree.js";

/** @import { Stream } from "./entropy.js" */

/** @param {number} value */
function logOf(value) {
  const size = Math.abs(value) + 1;
  const octave = bits(size) - 1;
  return 8 * octave + ((size << 3) >> octave) - 8;
}

/** @type {(number: number) => number} */
const signedOf = (number) => Math.imul(2 * (number & 1) - 1, (number + 1) >> 1);

// For the row that starts at `values[first]`.
/** @type {(source: number, values: Int32Array, first: number) => number} */
export const shiftBy = (source, values, first) =>
  source ? (values[first + ((source - 1) >> 1)] & 7) >> ((source - 1) & 1) : 0;

// As [N, P]. There is a source for each column, and one more.
/** @param {Stream} stream @param {number} count @param {Int32Array} cells @param {Int32Array} sources */
export function readColumns(stream, count, cells, sources) {
  const { abs, imul, max, min } = Math;
  const width = sources.length - 1;
  const [firstFlag, predictors] = stream.numbers(2);
  const last = min(width, max(predictors, 1)) - 1;
  const weights = stream.numbers(32 * (last + 1)).map(signedOf);
  check(weights.every((weight) => abs(weight) <= 32767));
  const kinds = sources.map((_, j) => (sources.some((each) => (each - 1) >> 1 === j) ? 0 : 1 + +(j >= firstFlag)));
  const values = new Int32Array((WINDOW + count) * width); // the rows before the first hold zeros
  const lengths = new Uint8Array(WINDOW + count);
  const [models, flags] = [newNumberModels(216), newModels(128)];
  const [trends, surprises] = [new Int32Array(width), new Int32Array(width)];
  const [nearest, f] = [new Int32Array(3), new Int32Array(24)];
  for (let row = 0; row < count; row++) {
    findNeighbours(cells, row, nearest);
    const here = WINDOW + row;
    const rowA = here - (nearest[0] & 63);
    const rowB = here - (nearest[1] & 63);
    const rowC = here - (nearest[2] & 63);
    for (let k = 0; k < 24; k++) f[k] = 0;
    f[8] = 32;
    f[9] = logOf(nearest[2] >> 6);
    let vigour = 0;
    let j = 0;
    for (let at = here * width; j < width; j++, at++) {
      const shift = shiftBy(sources[j], values, here * width);
      if (j === firstFlag || (j > firstFlag && values[at - 1] !== 0)) {
        const ended = +(lengths[rowA] <= j) + +(lengths[rowB] <= j) + +(lengths[rowC] <= j);
        const g = max(0, min(3, j === firstFlag ? shift - 1 : bits(vigour) - 4));
        if (stream.symbol(flags, 16 * bits(j - firstFlag) + 4 * ended + g)) break;
      }
      const a = lim(values[rowA * width + j]);
      const b = lim(values[rowB * width + j]);
      const c = lim(values[rowC * width + j]);
      f[0] = a;
      f[1] = b;
      f[2] = c;
      f[16] = logOf(max(a, b, c) - min(a, b, c));
      f[17] = logOf(abs(a) + abs(b) + abs(c));
      f[22] = 8 * shift;
      f[23] = logOf(surprises[j] >> 4);
      f[5] = lim(trends[j] >> 6);
      let mean = 0;
      let spread = 0;
      for (let k = 0, own = 32 * min(j, last); k < 16; k++, own++) {
        mean = (mean + imul(weights[own], f[k])) | 0;
        spread = (spread + imul(weights[own + 16], f[k + 8])) | 0;
      }
      const guess = ((mean >> shift) + 128) >> 8;
      const offset = (mean >> shift) - (guess << 8);
      const context = 3 * (24 * kinds[j] + max(0, min(23, (spread >> 10) + 10))) + ((5 * abs(offset)) >> 8);
      values[at] = (guess + imul((offset >> 31) | 1, signedOf(stream.number(models, context)))) << shift;
      const v = lim(values[at]);
      f[4] = f[3];
      f[3] = lim(3 * v - a - b - c);
      f[6] = v;
      trends[j] += (256 * v - trends[j]) >> 3;
      surprises[j] += (256 * abs(f[3]) - surprises[j]) >> 4;
      f[20] = f[19];
      f[19] = f[18];
      f[18] = logOf(f[3]);
      vigour = lim(((7 * vigour) >> 3) + 8 * (abs(v) >> shift));
      f[21] = logOf(vigour);
      if (j < 5) f[11 + j] = v;
      if (j === 1) f[7] = f[3];
      if (j === 3) f[10] = logOf(imul(f[13], f[13]) + imul(f[14], f[14]));
    }
    lengths[here] = j;
  }
  return values.subarray(WINDOW * width);
}
