// The Gaussians as the page sees them: chunks that workers decode and sort, and the renderer that they feed.

import { deviceBudget, wantedChunks } from "./budget.js";
import { fileHeader, fromFiles, fromThePage } from "./delivery.js";
import { element, fail } from "./elements.js";
import { buffersOf, textureRows } from "./packing.js";
import { Renderer } from "./renderer.js";
import { apart } from "./vectors.js";

/** @import { Camera, Chunk, Content, Layout, Question, Stage, Strip, Vector } from "./types" */

const AT_ONCE = 4; // chunks on their way, each with a worker to decode it

class Thread {
  constructor() {
    /** @type {((answer: any) => void)[]} */
    this.waiting = [];
    this.worker = new Worker(URL.createObjectURL(new Blob([element("main").dataset.worker ?? ""])));
    this.worker.onerror = () => fail("The site that shows this page does not let it run its decoder.");
    this.worker.onmessage = ({ data }) => (data?.error ? fail(data.error) : this.waiting.shift()?.(data));
  }

  /** @param {Question} question @param {Transferable[]} given @returns {Promise<any>} */
  ask(question, given = []) {
    this.worker.postMessage(question, given);
    return new Promise((resolve) => this.waiting.push(resolve));
  }
}

export class Scene {
  /** @param {HTMLCanvasElement} canvas @param {Stage} stage @param {() => void} onChange */
  constructor(canvas, stage, onChange) {
    this.onChange = onChange;
    this.reach = apart(stage.stops[0].at, stage.stops[0].to);
    this.sorter = new Thread();
    this.idleDecoders = [new Thread()];
    this.renderer = new Renderer(canvas, stage.lenses, stage.background);
    this.delivery = stage.folder ? fromFiles(stage.folder, () => this.load()) : fromThePage(() => this.load());
    /** @type {Content} */
    this.header = "";
    /** @type {Chunk[]} */
    this.chunks = [];
    /** @type {Set<number>} */
    this.wanted = new Set();
    /** @type {Set<number>} */
    this.loading = new Set();
    this.waitingCount = 0; // of those, how many are decoded and wait for a frame to end
    /** @type {Map<number, number[]>} The rows of the textures that each chunk is in. */
    this.held = new Map();
    /** @type {number[]} */
    this.freeRows = [];
    this.room = 0;
    /** @type {Promise<void> | null} */
    this.drawing = null;
  }

  async open() {
    this.header = await fileHeader();
    /** @type {Layout} */
    const layout = await this.idleDecoders[0].ask({ header: this.header });
    const rows = layout.chunks.map(({ count }) => textureRows(count));
    const all = rows.reduce((a, b) => a + b, 0);
    this.room = Math.min(all, Math.max(textureRows(deviceBudget()), ...rows), this.renderer.largestSide);
    if (!this.renderer.allocate(layout, this.room))
      throw new Error("The scene is too large for this device's graphics.");
    this.sorter.ask({ room: this.room });
    this.freeRows = [...Array(this.room).keys()];
    this.chunks = layout.chunks;
  }

  /** @param {Camera} camera what to load for */
  follow(camera) {
    this.wanted = wantedChunks(this.chunks, this.room, camera, this.reach, (index) => this.held.has(index));
    this.load();
  }

  load() {
    const missing = [...this.wanted].filter((index) => !this.held.has(index));
    for (const index of missing) {
      if (this.loading.size - this.waitingCount >= (this.held.size ? AT_ONCE : 1)) break; // the first has the connection to itself
      if (!this.loading.has(index) && this.delivery.has(index)) this.bring(index);
    }
    Object.assign(element("progress"), {
      hidden: !missing.length,
      value: 1 - missing.length / (this.wanted.size || 1),
    });
  }

  /** @param {number} index */
  async bring(index) {
    this.loading.add(index);
    const content = await this.delivery.get(index);
    if (content) {
      const strips = await this.decode(index, content);
      this.waitingCount++;
      if (this.drawing) this.load();
      while (this.drawing) await this.drawing; // its order is of the rows as they were
      this.waitingCount--;
      if (this.wanted.has(index)) this.hold(index, strips);
    }
    this.loading.delete(index);
    this.load();
  }

  /** @param {number} index @param {Content} content @returns {Promise<Strip[]>} */
  async decode(index, content) {
    let decoder = this.idleDecoders.pop();
    if (!decoder) {
      decoder = new Thread();
      decoder.ask({ header: this.header });
    }
    const strips = await decoder.ask({ index, content });
    this.idleDecoders.push(decoder);
    return strips;
  }

  /** It takes the place of chunks that are no longer wanted, if need be. @param {number} index @param {Strip[]} strips */
  hold(index, strips) {
    for (const [other, rows] of this.held) {
      if (this.freeRows.length >= strips.length) break;
      if (this.wanted.has(other)) continue;
      this.held.delete(other);
      this.freeRows.push(...rows);
      this.sorter.ask({ emptied: rows });
    }
    const rows = this.freeRows.splice(0, strips.length);
    this.held.set(index, rows);
    for (const [place, strip] of strips.entries()) this.renderer.upload(rows[place], strip);
    this.sorter.ask({ rows, strips }, buffersOf(strips));
    this.onChange();
  }

  /**
   * Each frame has its own sort, which runs while the last frame is still being drawn.
   * @param {Camera} camera
   */
  draw(camera) {
    this.follow(camera);
    this.drawing = Promise.all([this.sorter.ask({ camera }), this.renderer.finished()]).then(([{ order, count }]) => {
      this.renderer.draw(camera, order, count);
      this.drawing = null;
    });
    return this.drawing;
  }

  /** @param {Vector} direction from the last camera @returns {Promise<number>} */
  distanceAlong(direction) {
    return this.sorter.ask({ direction });
  }
}
