// Decodes the .eagles file, as docs/format.md specifies it. Needs nothing but the language.

import { readColumns, shiftBy } from "./columns.js";
import { readColumnsOfVersion1 } from "./columns-1.js";
import { check, LOWEST_STATE, newModels, Stream } from "./entropy.js";
import { readOctree } from "./octree.js";

export const START_BYTES = 16;
const MOST_HEADER_BYTES = 1 << 28;
const MOST_ROWS = 1 << 16; // of a chunk
const MAX_GAUSSIANS = 20_000_000;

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

/** @param {Uint8Array} bytes @param {number} count @param {Decoder} decoder */
function readChunk(bytes, count, { grid, floatCount, width }) {
  const { take } = newReader(bytes, 0);
  const [[depth, top], corner, [streamLength]] = [take(Uint8Array, 2), take(Int32Array, 3), take(Uint32Array)];
  const floats = take(Float32Array, count * floatCount);
  const stream = new Stream(take(Uint8Array, streamLength));
  const sources = stream.numbers(width + 1);
  check(top <= 7 && sources.every((source, j) => source <= 2 * j));
  const cells = grid ? readOctree(stream, count, depth, true) : new Int32Array(3 * count);
  const values = readColumns(stream, count, cells, sources);
  const [places, model] = [new Float64Array(3 * count), newModels(1)];
  for (let row = 0; row < count; row++) {
    for (let axis = 0; axis < 3; axis++) places[3 * row + axis] = (cells[3 * row + axis] + corner[axis]) * (1 << top);
    for (let bit = top - 1, last = shiftBy(sources[width], values, row * width); bit >= last; bit--) {
      const octant = stream.symbol(model, 0);
      for (let axis = 0; axis < 3; axis++) places[3 * row + axis] += ((octant >> axis) & 1) << bit;
    }
  }
  return { stream, places, values, floats };
}

// `start` is the octree's depth and corner and the stream's length, which version 1 has before its cameras.
/** @param {Uint8Array} bytes @param {number} count @param {Decoder} decoder @param {Uint8Array} start */
function readVersion1(bytes, count, { grid, floatCount, width }, start) {
  const [{ take }, { take: takeEarly }] = [newReader(bytes, 0), newReader(start, 0)];
  const [[depth], corner, [streamLength]] = [takeEarly(Uint8Array), takeEarly(Int32Array, 3), takeEarly(Uint32Array)];
  const [predictors, floats] = [take(Int16Array, 32 * width), take(Float32Array, count * floatCount)];
  const stream = new Stream(take(Uint8Array, streamLength));
  const cells = grid && count ? readOctree(stream, count, depth, false) : new Int32Array(3 * count);
  const values = readColumnsOfVersion1(stream, count, cells, predictors);
  return { stream, places: new Float64Array(cells).map((cell, at) => cell + corner[at % 3]), values, floats };
}

// `latents(row)` and `attributes(row)` each return an array that their next call overwrites.
/** @param {Header} header @param {number} index @param {Uint8Array} bytes */
export function decodeChunk(header, index, bytes) {
  const { start, end, checksum, count, block } = header.chunks[index];
  check(bytes.length === end - start && crc32(bytes) === checksum);
  const decoder = header.decoders[block];
  const { centre, radius, bias, latents, grid, floatCount, width } = decoder;
  const { stream, places, values, floats } = header.start
    ? readVersion1(bytes, count, decoder, header.start)
    : readChunk(bytes, count, decoder);
  check(stream.state === LOWEST_STATE && stream.next === stream.bytes.length);

  const [z, a] = [new Float64Array(latents.length), new Float64Array(bias.length)];
  /** @param {number} row */
  function latentsOf(row) {
    let value = row * width;
    let float = row * floatCount;
    for (let d = 0; d < z.length; d++) {
      z[d] = d < grid ? places[3 * row + d] : latents[d].rounded ? values[value++] : floats[float++];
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
