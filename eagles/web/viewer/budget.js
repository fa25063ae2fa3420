// Which chunks are worth holding, when a device cannot draw them all.

import { textureRows } from "./packing.js";
import { apart, clamp, dot, minus, norm } from "./vectors.js";

/** @import { Camera, Chunk } from "./types" */

const [ON_A_PHONE, ON_A_COMPUTER] = [1_000_000, 4_000_000];
const COARSE = 0.05; // share of a block that is enough to show it from afar
const OUT_OF_VIEW = 3; // times as far off as it is
const HELD = 0.8; // times as far off as it is, so that a small move does not swap chunks to and fro

/** The most Gaussians to hold. `?gaussians=N` in the address overrules it. */
export function deviceBudget() {
  const asked = Number(new URLSearchParams(location.search).get("gaussians"));
  if (asked > 0) return asked;
  return matchMedia("(pointer: coarse)").matches ? ON_A_PHONE : ON_A_COMPUTER;
}

/** @type {(bounds: number[], camera: Camera) => boolean} False only if it is wholly past one side. */
function isInView(bounds, { at, axes, width, height, focal }) {
  const corners = Array.from({ length: 8 }, (_, corner) => {
    const offset = at.map((value, axis) => bounds[axis + 3 * ((corner >> axis) & 1)] - value);
    return axes.map((axis) => dot(axis, offset));
  });
  return [width, height].every((side, axis) =>
    [-2, 2].every((sign) => corners.some((corner) => sign * focal[axis] * corner[axis] < side * corner[2])),
  );
}

/** @type {(chunks: Chunk[]) => number[]} For each, the share of its block that is on its level or a coarser one. */
function sharesOf(chunks) {
  /** @type {number[][]} */
  const counts = [];
  for (const { block, level, count } of chunks) {
    counts[block] ??= [];
    counts[block][level] = (counts[block][level] ?? 0) + count;
  }
  /** @type {(values: number[]) => number} */
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  return chunks.map(({ block, level }) => sum(counts[block].slice(0, level + 1)) / sum(counts[block]));
}

/**
 * The chunks that fit in so many rows of the textures, most wanted first. Up to half of the room goes to the
 * coarsest levels, so that the whole place shows, and the rest to where Gaussians are sparsest in the picture.
 * @param {Chunk[]} chunks @param {number} room @param {Camera} camera
 * @param {number} reach how far off things usually are
 * @param {(index: number) => boolean} isHeld
 */
export function wantedChunks(chunks, room, camera, reach, isHeld) {
  const shares = sharesOf(chunks);
  const ranks = chunks.map(({ bounds, level }, index) => {
    const nearest = camera.at.map((value, axis) => clamp(value, bounds[axis], bounds[axis + 3]));
    const weight = (isInView(bounds, camera) ? 1 : OUT_OF_VIEW) * (isHeld(index) ? HELD : 1);
    const distance = weight * (apart(nearest, camera.at) + reach);
    const smallness = distance / norm(minus(bounds.slice(3), bounds.slice(0, 3))); // a sky is far, but large
    return { index, level, smallness, density: shares[index] * distance ** 2 };
  });
  const coarsest = ranks
    .filter(({ index, level }) => !level || shares[index] <= COARSE)
    .sort((a, b) => a.level - b.level || a.smallness - b.smallness);

  /** @type {Set<number>} */
  const wanted = new Set();
  let used = 0;
  /** @type {(list: { index: number }[], limit: number) => void} */
  function take(list, limit) {
    for (const { index } of list) {
      const rows = textureRows(chunks[index].count);
      if (wanted.has(index) || used + rows > limit) continue;
      wanted.add(index);
      used += rows;
    }
  }
  take(coarsest, room / 2);
  ranks.sort((a, b) => a.density - b.density);
  take(ranks, room);
  return new Set(ranks.map(({ index }) => index).filter((index) => wanted.has(index)));
}
