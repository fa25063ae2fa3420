// Starts while the scene, which comes last in the page, is still arriving.

import { cameraFor, rayThrough } from "./camera.js";
import { element, fail } from "./elements.js";
import { beAGuest, isEngaged } from "./guest.js";
import { Keys } from "./keys.js";
import { Navigation } from "./navigation.js";
import { followPointers } from "./pointers.js";
import { Scene } from "./scene.js";
import { Toolbar } from "./toolbar.js";

/** @import { Stage } from "./types" */

const MOST_DENSITY = 2; // pixels to a CSS pixel
const ADDRESS_DELAY = 150; // ms of stillness; browsers limit how often an address may change
const LONGEST_FRAME = 0.5; // seconds that count as one frame's movement

/** @param {HTMLCanvasElement} canvas */
function watchContext(canvas) {
  canvas.addEventListener("webglcontextlost", (event) => {
    event.preventDefault(); // or it is never restored
    if (element("cover").hidden) canvas.addEventListener("webglcontextrestored", () => location.reload());
    fail("The browser took the graphics away from this page, perhaps for lack of memory. Reload it to go on.");
  });
}

async function main() {
  const canvas = /** @type {HTMLCanvasElement} */ (element("canvas"));
  /** @type {Stage} */
  const stage = JSON.parse(element("view").textContent);
  watchContext(canvas);
  let [isStale, wake] = [true, () => {}];
  function redraw() {
    isStale = true;
    canvas.ariaBusy = "true";
    wake();
  }
  /** @type {() => Promise<void>} */
  const woken = () =>
    new Promise((resolve) => {
      wake = resolve;
    });
  const scene = new Scene(canvas, stage, redraw);
  await scene.open();

  const navigation = new Navigation(stage, () => {
    toolbar.refresh();
    redraw();
  });
  const [toolbar, keys] = [new Toolbar(navigation), new Keys(navigation)];
  function camera() {
    const density = Math.min(
      devicePixelRatio,
      MOST_DENSITY,
      scene.renderer.largestSide / Math.max(innerWidth, innerHeight),
    );
    const [width, height] = [innerWidth, innerHeight].map((side) => Math.max(1, Math.round(density * side)));
    return cameraFor(navigation.viewpoint, width, height, stage.near);
  }
  /** @type {(x: number, y: number) => Promise<void>} */
  async function visit(x, y) {
    const direction = rayThrough(camera(), x, y);
    navigation.visit(direction, await scene.distanceAlong(direction));
  }
  toolbar.followAddress();
  addEventListener("resize", redraw);
  scene.follow(camera());
  while (!scene.held.size) await woken();
  isStale = false;
  await scene.draw(camera());
  await scene.renderer.finished();
  if (document.body.classList.contains("failed")) return;
  element("cover").hidden = true;
  element("scenery").inert = false;

  beAGuest();
  followPointers(canvas, navigation, visit);
  addEventListener("keydown", (event) => {
    if (!isEngaged() || event.ctrlKey || event.metaKey || event.altKey) return;
    toolbar.use("keys");
    const isVisit = event.key === "Enter" && !(event.target instanceof HTMLButtonElement);
    if (isVisit) visit(0.5, 0.5);
    if (isVisit || keys.press(event) || toolbar.press(event)) event.preventDefault();
  });

  // Frames are drawn only while something changes.
  for (let last = performance.now(); ;) {
    if (!isStale && !navigation.animation && !keys.held.size) {
      const timer = setTimeout(() => {
        toolbar.updateAddress();
        canvas.ariaBusy = `${!element("progress").hidden}`;
      }, ADDRESS_DELAY);
      await woken();
      clearTimeout(timer);
      last = performance.now();
    }
    await new Promise(requestAnimationFrame);
    const seconds = Math.min((performance.now() - last) / 1000, LONGEST_FRAME);
    last = performance.now();
    keys.advance(seconds);
    navigation.animation?.(seconds);
    if (!isStale) continue;
    isStale = false;
    await scene.draw(camera());
  }
}

main().catch((error) => fail(error.message));
