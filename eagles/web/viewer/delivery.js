// Where the scene's bytes come from: the end of the page itself, as it arrives, or files beside it.

/** @import { Content, Delivery } from "./types" */

const [FIRST_RETRY, LATEST_RETRY] = [1000, 60_000]; // ms

const pieces = document.getElementsByClassName("piece"); // the file's header, and then any chunks

/** @type {(index: number) => boolean} The parser has gone past it. */
const isWhole = (index) => Boolean(pieces[index]?.nextSibling);

/** @param {() => void} action for each time that more of the page has arrived */
function onArrival(action) {
  const observer = new MutationObserver(action);
  observer.observe(document.body, { childList: true });
  document.addEventListener("readystatechange", () => {
    observer.disconnect();
    action();
  });
}

/** @returns {Promise<Content>} It never settles if the page is cut short before that. */
export function fileHeader() {
  return new Promise((resolve) => {
    const check = () => isWhole(0) && resolve(pieces[0].textContent);
    onArrival(check);
    check();
  });
}

/** @type {(onChange: () => void) => Delivery} */
export function fromThePage(onChange) {
  onArrival(onChange);
  return { has: (index) => isWhole(index + 1), get: async (index) => pieces[index + 1].textContent };
}

/** @type {(folder: string, onChange: () => void) => Delivery} */
export function fromFiles(folder, onChange) {
  if (location.protocol === "file:") {
    throw new Error("This page loads its scene from a web host. Serve its folder, as with: python -m http.server");
  }
  /** @type {Map<number, number>} How long to wait, for those that failed when they were last tried. */
  const delays = new Map();
  const resting = new Set();

  /** @param {number} index */
  async function get(index) {
    const content = await fetch(`${folder}/${index}.bin`)
      .then((response) => (response.ok ? response.arrayBuffer() : null))
      .catch(() => null);
    if (content) delays.delete(index);
    else {
      delays.set(index, Math.min(2 * (delays.get(index) ?? FIRST_RETRY / 2), LATEST_RETRY));
      resting.add(index);
      setTimeout(() => resting.delete(index) && onChange(), delays.get(index));
    }
    window.tell(delays.size ? "Part of the scene is not arriving. Wait, or reload the page." : "");
    return content;
  }
  return { has: (index) => !resting.has(index), get };
}
