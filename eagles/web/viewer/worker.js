// A thread that decodes chunks, or that sorts. It answers each question in turn.

import { decodeChunk, readHeader } from "./decoder.js";
import { buffersOf, packStrips } from "./packing.js";
import { Sorter } from "./sorting.js";

/** @import { Content, Question } from "./types" */

let sorter = new Sorter(0);
/** @type {ReturnType<typeof readHeader>} */
let header;

/** @param {Content} content */
function bytesOf(content) {
  if (typeof content !== "string") return new Uint8Array(content);
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(content);
  const binary = atob(content);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** @type {(question: Question) => [unknown, Transferable[]?]} With the memory that goes along. */
function answer(question) {
  if ("header" in question) {
    header = readHeader(bytesOf(question.header));
    return [{ degree: header.degree, antialiased: header.antialiased, chunks: header.chunks }];
  }
  if ("content" in question) {
    const strips = packStrips(decodeChunk(header, question.index, bytesOf(question.content)));
    return [strips, buffersOf(strips)];
  }
  if ("camera" in question) {
    const sorted = sorter.sort(question.camera);
    return [sorted, [sorted.order.buffer]];
  }
  if ("direction" in question) return [sorter.pick(question.direction)];
  if ("room" in question) sorter = new Sorter(question.room);
  else if ("emptied" in question) for (const row of question.emptied) sorter.counts[row] = 0;
  else for (const [place, strip] of question.strips.entries()) sorter.put(question.rows[place], strip);
  return [null];
}

addEventListener("message", (/** @type {MessageEvent<Question>} */ { data }) => {
  try {
    const [message, transfer] = answer(data);
    postMessage(message, { transfer });
  } catch (error) {
    postMessage({
      error:
        error instanceof RangeError
          ? "The scene is too large for this device's memory."
          : "The scene is damaged or cut short. Get a new copy of the page.",
    });
  }
});
