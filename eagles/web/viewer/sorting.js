// Which Gaussians a camera sees, in what order, and which of them a ray meets.

import { LOG_STEPS, TEXTURE_WIDTH, textureRows } from "./packing.js";
import { cross, dot, minus, plus, unit } from "./vectors.js";

/** @import { Camera, Strip, Vector } from "./types" */

const EXTENT = 3.33; // standard deviations, past which nothing is drawn
const BLUR_PIXELS = 2;
const DIGIT_BITS = 11;

export class Sorter {
  /** @param {number} room rows of the textures */
  constructor(room) {
    const count = room * TEXTURE_WIDTH;
    this.counts = new Uint16Array(room); // of Gaussians in each of them
    this.spheres = new Float32Array(4 * count); // centre and radius
    this.opacities = new Float32Array(count);
    this.shapes = new Int16Array(8 * count); // quaternion and log scales
    this.keys = [new Int32Array(count), new Int32Array(count)];
    this.rows = [new Uint32Array(count), new Uint32Array(count)];
    this.seen = new Uint32Array(0); // by the last camera, nearest first
    this.origin = [0, 0, 0]; // of that camera
  }

  /** @param {number} textureRow @param {Strip} strip */
  put(textureRow, { count, centres, shapes }) {
    const layer = 4 * TEXTURE_WIDTH;
    this.counts[textureRow] = count;
    for (let row = textureRow * TEXTURE_WIDTH, at = 0; at < 4 * count; row++, at += 4) {
      for (let i = 0; i < 4; i++) {
        this.spheres[4 * row + i] = centres[at + i];
        this.shapes[8 * row + i] = shapes[at + i];
        this.shapes[8 * row + 4 + i] = shapes[layer + at + i];
      }
      const longest = Math.max(shapes[layer + at], shapes[layer + at + 1], shapes[layer + at + 2]);
      this.spheres[4 * row + 3] = EXTENT * Math.exp(longest / LOG_STEPS);
      this.opacities[row] = centres[at + 3];
    }
  }

  /**
   * Lists the Gaussians that may reach the picture, with their depths as keys, and returns how many.
   * @param {Camera} camera
   */
  cull({ at, axes, near, width, height, focal, principalPoint }) {
    const [[rx, ry, rz], [dx, dy, dz], [fx, fy, fz]] = axes;
    const [ox, oy, oz] = at;
    const [[middleX, halfX, stretchX], [middleY, halfY, stretchY]] = [width, height].map((size, axis) => {
      const middle = (size / 2 - principalPoint[axis]) / focal[axis];
      const half = (size / 2 + BLUR_PIXELS) / focal[axis];
      return [middle, half, Math.hypot(1, Math.abs(middle) + 1.3 * half)];
    });
    const [spheres, rows, depths] = [this.spheres, this.rows[0], new Float32Array(this.keys[0].buffer)];
    let count = 0;
    for (let first = 0; first < rows.length; first += TEXTURE_WIDTH) {
      for (let row = first, end = first + this.counts[first / TEXTURE_WIDTH]; row < end; row++) {
        const x = spheres[4 * row] - ox;
        const y = spheres[4 * row + 1] - oy;
        const z = spheres[4 * row + 2] - oz;
        const radius = spheres[4 * row + 3];
        const depth = fx * x + fy * y + fz * z;
        if (
          depth >= near &&
          Math.abs(rx * x + ry * y + rz * z - middleX * depth) < halfX * depth + stretchX * radius &&
          Math.abs(dx * x + dy * y + dz * z - middleY * depth) < halfY * depth + stretchY * radius
        ) {
          rows[count] = row;
          depths[count++] = depth;
        }
      }
    }
    return count;
  }

  /**
   * A radix sort on the depths' own bits, so a far sky costs the foreground no precision.
   * @param {Camera} camera
   */
  sort(camera) {
    const count = this.cull(camera);
    const mask = (1 << DIGIT_BITS) - 1;
    for (let shift = 0; shift < 32; shift += DIGIT_BITS) {
      const [[keys, nextKeys], [rows, nextRows]] = [this.keys, this.rows];
      const starts = new Int32Array(mask + 2);
      for (let i = 0; i < count; i++) starts[((keys[i] >> shift) & mask) + 1]++;
      for (let digit = 1; digit <= mask; digit++) starts[digit] += starts[digit - 1];
      for (let i = 0; i < count; i++) {
        const to = starts[(keys[i] >> shift) & mask]++;
        nextKeys[to] = keys[i];
        nextRows[to] = rows[i];
      }
      this.keys.reverse();
      this.rows.reverse();
    }
    this.seen = this.rows[0].subarray(0, count);
    this.origin = camera.at;
    const order = new Uint32Array(textureRows(count) * TEXTURE_WIDTH);
    order.set(this.seen);
    return { order, count };
  }

  /**
   * How far a ray from the last camera goes before half its light is blocked, or Infinity.
   * @param {Vector} direction of unit length
   */
  pick(direction) {
    const { spheres, shapes, origin } = this;
    let transmittance = 1;
    for (const row of this.seen) {
      const x = spheres[4 * row] - origin[0];
      const y = spheres[4 * row + 1] - origin[1];
      const z = spheres[4 * row + 2] - origin[2];
      const along = x * direction[0] + y * direction[1] + z * direction[2];
      if (x * x + y * y + z * z - along * along > spheres[4 * row + 3] ** 2) continue;
      const [w, ...axis] = unit([...shapes.subarray(8 * row, 8 * row + 4)]);
      // In the frame in which the Gaussian is a unit ball.
      const [centre, ray] = [[x, y, z], direction].map((v) =>
        plus(v, cross(axis, plus(cross(axis, v), v, -w)), 2).map(
          (value, i) => value / Math.max(Math.exp(shapes[8 * row + 4 + i] / LOG_STEPS), along / 1000),
        ),
      );
      const distance = dot(centre, ray) / dot(ray, ray);
      const miss = minus(centre, plus([0, 0, 0], ray, distance));
      transmittance *= 1 - this.opacities[row] * Math.exp(-dot(miss, miss) / 2);
      if (transmittance < 0.5) return distance > 0 ? distance : along;
    }
    return Infinity;
  }
}
