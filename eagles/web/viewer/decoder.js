// Decodes the .eagles file, as docs/format.md specifies it. Needs nothing but the language.

export const START_BYTES = 16;
const MOST_HEADER_BYTES = 1 << 28;
const MOST_ROWS = 1 << 16; // of a chunk
const MAX_GAUSSIANS = 20_000_000;
const TOP = 32752 * 256;
const LOWEST_STATE = 1 << 23;
const WINDOW = 32; // rows that neighbours are sought among
const FRESH_MODEL = Int32Array.from({ length: 16 }, (_, k) => (k * TOP) / 16); // `seen`, then c[1] to c[15]
const DIGITS = [1, 2, 4, 7];
const BASES = [12, 28, 284, 65820];

/** @type {(value: number) => number} */
const bits = (value) => 32 - Math.clz32(value);
/** @type {(value: number) => number} */
const lim = (value) => Math.max(-2047, Math.min(2047, value));

/** @param {boolean} isSound */
function check(isSound) {
  if (!isSound) throw new Error("The scene is damaged or cut short. Get a new copy of the page.");
}

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  const table = Int32Array.from({ length: 256 }, (_, entry) => {
    for (let bit = 0; bit < 8; bit++) entry = (entry >>> 1) ^ (entry & 1 ? 0xedb88320 : 0);
    return entry;
  });
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = table[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** @param {number} count */
function newModels(count) {
  const models = new Int32Array(16 * count);
  for (let model = 0; model < count; model++) models.set(FRESH_MODEL, 16 * model);
  return models;
}

/** @param {number} contexts */
const newNumberModels = (contexts) => newModels(5 * contexts + 1);

class Stream {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.state = (bytes[0] << 24) | (bytes[1] << 16) | (bytes[2] << 8) | bytes[3];
    this.next = 4;
  }

  /** @param {Int32Array} models @param {number} model */
  symbol(models, model) {
    const at = model << 4;
    const seen = models[at];
    const rate = bits(seen + 2);
    const slot = this.state & 32767;
    let [k, start, end] = [1, 0, 32768];
    for (; k < 16; k++) {
      const c = models[at + k];
      if ((c >> 8) + k > slot) {
        end = (c >> 8) + k;
        break;
      }
      start = (c >> 8) + k;
      models[at + k] = c + (-c >> rate);
    }
    for (let above = at + k; above < at + 16; above++) models[above] += (TOP - models[above]) >> rate;
    if (seen < 254) models[at] = seen + 1;
    let state = (Math.imul(end - start, this.state >> 15) + slot - start) | 0;
    if (state < LOWEST_STATE) state = (state << 8) | this.bytes[this.next++];
    if (state < LOWEST_STATE) state = (state << 8) | this.bytes[this.next++];
    this.state = state;
    return k - 1;
  }

  /** @param {Int32Array} models @param {number} context */
  number(models, context) {
    const token = this.symbol(models, 5 * context);
    if (token < 12) return token;
    let digits = this.symbol(models, 5 * context + token - 11);
    for (let i = 1; i < DIGITS[token - 12]; i++) digits = 16 * digits + this.symbol(models, (models.length >> 4) - 1);
    return BASES[token - 12] + digits;
  }
}

// Each row's cell, as [N, 3].
/** @param {Stream} stream @param {number} count @param {number} depth */
function readOctree(stream, count, depth) {
  let [nodes, children] = [new Int32Array(4 * count), new Int32Array(4 * count)]; // x, y, z, siblings
  let length = 1;
  nodes[3] = 1;
  for (let level = 0; level < depth; level++) {
    const models = newModels(68);
    let born = 0;
    for (let at = 0; at < 4 * length; at += 4) {
      const first = 17 * (Math.min(nodes[at + 3], 4) - 1);
      const low = stream.symbol(models, first);
      const occupancy = low + 16 * stream.symbol(models, first + 1 + low);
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
function findNeighbours(cells, row, nearest) {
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

// The predicted columns, as [N, P]. The features are variables, which is much faster than an array.
/** @param {Stream} stream @param {number} count @param {Int32Array} cells @param {Int16Array} w */
function readColumns(stream, count, cells, w) {
  const { abs, imul, max, min } = Math;
  const width = w.length / 32;
  const values = new Int32Array((WINDOW + count) * width); // the rows before the first hold zeros
  const models = newNumberModels(54 * width);
  const flags = newModels(16 * width);
  const lengths = new Uint8Array(WINDOW + count);
  const firstFlag = stream.number(newNumberModels(1), 0);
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

/** @typedef {ReturnType<typeof readDecoder>} Decoder */
/** @typedef {ReturnType<typeof readHeader>} Header */

/** @param {Uint8Array} bytes @param {number} at */
function newReader(bytes, at) {
  /** @type {<T>(Type: { new (buffer: ArrayBuffer): T, BYTES_PER_ELEMENT: number }, length?: number) => T} */
  function take(Type, length = 1) {
    const end = at + length * Type.BYTES_PER_ELEMENT;
    check(length >= 0 && end <= bytes.length);
    const part = new Uint8Array(bytes.subarray(at, end));
    at = end;
    return new Type(part.buffer);
  }
  return { take, place: () => at };
}

/** @param {ReturnType<typeof newReader>} reader */
function skipMetadata({ take }) {
  take(Uint8Array, 29); // the origin, and how the cameras were trained
  for (let [cameras] = take(Uint16Array); cameras > 0; cameras--) take(Uint8Array, take(Uint16Array)[0] + 88);
}

/** @param {ReturnType<typeof newReader>} reader */
function readDecoder({ take }) {
  const [latentCount, attributeCount] = take(Uint8Array, 2);
  const [centre, [radius], bias] = [take(Float64Array, 3), take(Float64Array), take(Float32Array, attributeCount)];
  const latents = Array.from({ length: latentCount }, () => {
    const [rounded, first, end] = take(Uint8Array, 3);
    return { rounded, first, weights: take(Float32Array, end - first) };
  });
  const grid = latentCount >= 3 && latents.slice(0, 3).every((latent) => latent.rounded) ? 3 : 0;
  const floatCount = latents.filter((latent) => !latent.rounded).length;
  return { centre, radius, bias, latents, grid, floatCount, width: latentCount - floatCount - grid };
}

// From a file's first START_BYTES. Version 1 needs all of the file.
/** @param {Uint8Array} bytes */
export function headerLength(bytes) {
  const { take } = newReader(bytes, 0);
  const [magic, [version], [, length]] = [take(Uint8Array, 6), take(Uint16Array), take(Uint32Array, 2)];
  check(
    String.fromCharCode(...magic) === "EAGLES" && (version === 1 || (version === 2 && length <= MOST_HEADER_BYTES)),
  );
  return version === 1 ? Infinity : length;
}

// Plain data, which can be posted to a worker. Version 1 is one chunk.
/** @param {Uint8Array} bytes */
export function readHeader(bytes) {
  const length = headerLength(bytes);
  const isVersion1 = length === Infinity;
  check(isVersion1 || length <= bytes.length);
  const reader = newReader(bytes.subarray(0, length), 8);
  const { take } = reader;
  check(take(Uint32Array)[0] === crc32(bytes.subarray(12, length)));
  const [[count], [antialiased]] = [take(Uint32Array), take(Uint8Array)]; // in version 2, the length again
  const start = isVersion1 ? take(Uint8Array, 17) : null;
  const [[blockCount], [chunkCount]] = isVersion1 ? [[1], [0]] : [take(Uint16Array), take(Uint32Array)];
  skipMetadata(reader);
  const decoders = Array.from({ length: blockCount }, () => readDecoder(reader));
  check(new Set(decoders.map((decoder) => decoder.bias.length)).size === 1);
  const chunks = [];
  for (let end = length; chunks.length < chunkCount;) {
    const [[size, checksum, count], [block], [level]] = [take(Uint32Array, 3), take(Uint16Array), take(Uint8Array)];
    check(count > 0 && count <= Math.min(size, MOST_ROWS) && block < blockCount);
    chunks.push({ start: end, end: end + size, checksum, count, block, level, bounds: [...take(Float32Array, 6)] });
    end += size;
  }
  if (isVersion1) {
    check(count <= bytes.length);
    const bounds = [-Infinity, -Infinity, -Infinity, Infinity, Infinity, Infinity];
    const checksum = crc32(bytes.subarray(reader.place()));
    chunks.push({ start: reader.place(), end: bytes.length, checksum, count, block: 0, level: 0, bounds });
  }
  const total = chunks.reduce((sum, chunk) => sum + chunk.count, 0);
  check(total <= MAX_GAUSSIANS);
  const degree = Math.sqrt((decoders[0].bias.length - 11) / 3) - 1;
  return {
    length: isVersion1 ? reader.place() : length,
    count: total,
    degree,
    antialiased: Boolean(antialiased),
    chunks,
    decoders,
    start,
  };
}

// `latents(row)` and `attributes(row)` each return an array that their next call overwrites.
/** @param {Header} header @param {number} index @param {Uint8Array} bytes */
export function decodeChunk(header, index, bytes) {
  const { start, end, checksum, count, block } = header.chunks[index];
  check(bytes.length === end - start && crc32(bytes) === checksum);
  const { centre, radius, bias, latents, grid, floatCount, width } = header.decoders[block];
  const { take } = newReader(bytes, 0);
  const first = newReader(header.start ?? take(Uint8Array, 17), 0);
  const [[depth], corner, [streamLength]] = [
    first.take(Uint8Array),
    first.take(Int32Array, 3),
    first.take(Uint32Array),
  ];
  check(depth <= 21);
  const [predictors, floats] = [take(Int16Array, 32 * width), take(Float32Array, count * floatCount)];
  const stream = new Stream(take(Uint8Array, streamLength));
  const cells = grid && count ? readOctree(stream, count, depth) : new Int32Array(3 * count);
  const values = readColumns(stream, count, cells, predictors);
  check(stream.state === LOWEST_STATE && stream.next === stream.bytes.length);

  const [z, a] = [new Float64Array(latents.length), new Float64Array(bias.length)];
  /** @param {number} row */
  function latentsOf(row) {
    let value = row * width;
    let float = row * floatCount;
    for (let d = 0; d < z.length; d++) {
      z[d] = d < grid ? cells[3 * row + d] + corner[d] : latents[d].rounded ? values[value++] : floats[float++];
    }
    return z;
  }
  /** @param {number} row */
  function attributesOf(row) {
    latentsOf(row);
    for (let i = 0; i < a.length; i++) a[i] = bias[i];
    for (let d = 0; d < z.length; d++) {
      if (z[d] === 0) continue;
      const { first, weights } = latents[d];
      for (let i = 0; i < weights.length; i++) a[first + i] += z[d] * weights[i];
    }
    if (radius) {
      const length = Math.max(Math.sqrt(a[0] ** 2 + a[1] ** 2 + a[2] ** 2), 1);
      const stretch = radius / (length * Math.max(2 - length, 1 / 1024));
      for (let axis = 0; axis < 3; axis++) a[axis] = centre[axis] + a[axis] * stretch;
    }
    return a;
  }
  return {
    count,
    degree: header.degree,
    antialiased: header.antialiased,
    latents: latentsOf,
    attributes: attributesOf,
  };
}

// A whole file, a block after another.
/** @param {Uint8Array} bytes */
export function decodeEagles(bytes) {
  const header = readHeader(bytes);
  const { count, degree, antialiased, chunks } = header;
  check(bytes.length === (chunks.at(-1)?.end ?? header.length));
  const parts = [...chunks.keys()]
    .sort((a, b) => chunks[a].block - chunks[b].block)
    .map((index) => decodeChunk(header, index, bytes.subarray(chunks[index].start, chunks[index].end)));
  let [part, first] = [0, 0];
  /** @type {(name: "latents" | "attributes") => (row: number) => Float64Array} */
  const reading = (name) => (row) => {
    if (row < first) [part, first] = [0, 0];
    while (row >= first + parts[part].count) first += parts[part++].count;
    return parts[part][name](row - first);
  };
  return { count, degree, antialiased, latents: reading("latents"), attributes: reading("attributes") };
}
