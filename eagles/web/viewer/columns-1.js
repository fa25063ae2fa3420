// The predicted columns of version 1, as docs/format-1.md specifies them.

import { bits, lim, newModels, newNumberModels } from "./entropy.js";
import { findNeighbours, WINDOW } from "./octree.js";

/** @import { Stream } from "./entropy.js" */

// As [N, P]. The features are variables, which is much faster than an array.
/** @param {Stream} stream @param {number} count @param {Int32Array} cells @param {Int16Array} w */
export function readColumnsOfVersion1(stream, count, cells, w) {
  const { abs, imul, max, min } = Math;
  const width = w.length / 32;
  const values = new Int32Array((WINDOW + count) * width); // the rows before the first hold zeros
  const models = newNumberModels(54 * width);
  const flags = newModels(16 * width);
  const lengths = new Uint8Array(WINDOW + count);
  const firstFlag = stream.numbers(1)[0];
  const nearest = new Int32Array(3);
  for (let row = 0; row < count; row++) {
    findNeighbours(cells, row, nearest);
    const f1 = bits(nearest[2] >> 6);
    const toA = (nearest[0] & 63) * width,
      toB = (nearest[1] & 63) * width,
      toC = (nearest[2] & 63) * width;
    let f7 = 0,
      f8 = 0,
      f9 = 0,
      f11 = 0,
      f12 = 0,
      f13 = 0,
      f14 = 0,
      f15 = 0;
    const here = WINDOW + row;
    const endA = lengths[here - (nearest[0] & 63)],
      endB = lengths[here - (nearest[1] & 63)];
    const endC = lengths[here - (nearest[2] & 63)];
    let j = 0;
    for (let at = here * width; j < width; j++, at++) {
      if (j === firstFlag || (j > firstFlag && values[at - 1] !== 0)) {
        const ended = +(endA <= j) + +(endB <= j) + +(endC <= j);
        if (stream.symbol(flags, 16 * j + 4 * ended + max(0, min(3, bits(f11) - 4)))) break;
      }
      const a = lim(values[at - toA]),
        b = lim(values[at - toB]),
        c = lim(values[at - toC]);
      const f5 = lim(max(a, b, c) - min(a, b, c)),
        f6 = lim(abs(a) + abs(b) + abs(c)),
        f10 = lim(abs(f7) + abs(f8));
      let mean = 0,
        spread = 0;
      for (let i = 32 * j; i < 32 * j + 32; i += 16) {
        mean = spread;
        spread =
          (8 * w[i] +
            imul(f1, w[i + 1]) +
            imul(a, w[i + 2]) +
            imul(b, w[i + 3]) +
            imul(c, w[i + 4]) +
            imul(f5, w[i + 5]) +
            imul(f6, w[i + 6]) +
            imul(f7, w[i + 7]) +
            imul(f8, w[i + 8]) +
            imul(f9, w[i + 9]) +
            imul(f10, w[i + 10]) +
            imul(f11, w[i + 11]) +
            imul(f12, w[i + 12]) +
            imul(f13, w[i + 13]) +
            imul(f14, w[i + 14]) +
            imul(f15, w[i + 15])) |
          0;
      }
      const guess = (mean + 512) >> 10;
      const offset = mean - (guess << 10);
      const t = max(16, min(8191, spread));
      const n = stream.number(models, 3 * (18 * j + bits(t * t) - 9) + ((5 * abs(offset)) >> 10));
      const sign = imul(2 * (n & 1) - 1, (offset >> 31) | 1);
      values[at] = guess + imul(sign, (n + 1) >> 1);
      const v = lim(values[at]);
      f9 = f8;
      f8 = f7;
      f7 = lim(3 * v - a - b - c);
      f11 = lim(((7 * f11) >> 3) + 8 * abs(v));
      if (j === 0) f12 = v;
      else if (j === 1) f13 = v;
      else if (j === 2) f14 = v;
      else if (j === 3) f15 = v;
    }
    lengths[here] = j;
  }
  return values.subarray(WINDOW * width);
}
