// The grid cells of an .eagles file's rows, and which rows are near each other.

import { bits, check, newModels, newNumberModels } from "./entropy.js";

/** @import { Stream } from "./entropy.js" */

export const WINDOW = 32; // rows that neighbours are sought among
const REMEMBERED = 30;

// Each row's cell, as [N, 3].
/** @param {Stream} stream @param {number} count @param {number} depth @param {boolean} remembering */
export function readOctree(stream, count, depth, remembering) {
  check(depth <= 21);
  let levelModels = newModels(68);
  let [nodes, children] = [new Int32Array(4 * count), new Int32Array(4 * count)]; // x, y, z, siblings
  let length = 1;
  nodes[3] = 1;
  for (let level = 0; level < depth; level++) {
    if (!remembering) levelModels = newModels(68);
    for (let at = 0; at < levelModels.length; at += 16) levelModels[at] = Math.min(levelModels[at], REMEMBERED);
    let born = 0;
    for (let at = 0; at < 4 * length; at += 4) {
      const first = 17 * (Math.min(nodes[at + 3], 4) - 1);
      const low = stream.symbol(levelModels, first);
      const occupancy = low + 16 * stream.symbol(levelModels, first + 1 + low);
      let siblings = 0;
      for (let rest = occupancy; rest; rest &= rest - 1) siblings++;
      check(siblings > 0 && born + siblings <= count);
      for (let rest = occupancy; rest; rest &= rest - 1, born++) {
        const bit = bits(rest & -rest) - 1;
        for (let axis = 0; axis < 3; axis++) children[4 * born + axis] = 2 * nodes[at + axis] + ((bit >> axis) & 1);
        children[4 * born + 3] = siblings;
      }
    }
    [nodes, children, length] = [children, nodes, born];
  }
  const cells = new Int32Array(3 * count);
  const models = newNumberModels(4);
  let row = 0;
  for (let at = 0; at < 4 * length; at += 4) {
    const end = row + 1 + stream.number(models, Math.min(nodes[at + 3], 4) - 1);
    check(end <= count);
    for (; row < end; row++) for (let axis = 0; axis < 3; axis++) cells[3 * row + axis] = nodes[at + axis];
  }
  check(row === count);
  return cells;
}

// Fills `nearest` with 64 x distance + back, for the row's three neighbours in order.
/** @param {Int32Array} cells @param {number} row @param {Int32Array} nearest */
export function findNeighbours(cells, row, nearest) {
  const [x, y, z] = [cells[3 * row], cells[3 * row + 1], cells[3 * row + 2]];
  let [first, second, third] = [0x3fffffff, 0x3fffffff, 0x3fffffff];
  for (let back = 1; back <= WINDOW; back++) {
    const at = 3 * Math.max(row - back, 0);
    const key = ((Math.abs(cells[at] - x) + Math.abs(cells[at + 1] - y) + Math.abs(cells[at + 2] - z)) << 6) | back;
    third = Math.min(third, Math.max(second, key));
    second = Math.min(second, Math.max(first, key));
    first = Math.min(first, key);
  }
  [nearest[0], nearest[1], nearest[2]] = [first, second, third];
}
