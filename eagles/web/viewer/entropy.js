// The entropy coder of the .eagles file, as docs/format.md specifies it.

const TOP = 32752 * 256;
export const LOWEST_STATE = 1 << 23;
const FRESH_MODEL = Int32Array.from({ length: 16 }, (_, k) => (k * TOP) / 16); // `seen`, then c[1] to c[15]
const DIGITS = [1, 2, 4, 7];
const BASES = [12, 28, 284, 65820];

/** @type {(value: number) => number} */
export const bits = (value) => 32 - Math.clz32(value);
/** @type {(value: number) => number} */
export const lim = (value) => Math.max(-2047, Math.min(2047, value));

/** @param {boolean} isSound */
export function check(isSound) {
  if (!isSound) throw new Error("The scene is damaged or cut short. Get a new copy of the page.");
}

/** @param {number} count */
export function newModels(count) {
  const models = new Int32Array(16 * count);
  for (let model = 0; model < count; model++) models.set(FRESH_MODEL, 16 * model);
  return models;
}

/** @param {number} contexts */
export const newNumberModels = (contexts) => newModels(5 * contexts + 1);

export class Stream {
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

  // By a new set of models with one context.
  /** @param {number} count */
  numbers(count) {
    const models = newNumberModels(1);
    return Int32Array.from({ length: count }, () => this.number(models, 0));
  }
}
