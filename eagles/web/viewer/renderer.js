// Draws packed Gaussians, in a given order, with WebGL 2. It knows no file format.

import { harmonicLayers, SHAPE_LAYERS, TEXTURE_WIDTH, textureRows } from "./packing.js";
import { BLEND, PLACE_QUADS, PREAMBLE, PROJECT, QUADS_PER_INSTANCE, SHOW, WHOLE_TARGET } from "./shaders.js";

/** @import { Camera, Layout, Lenses, Strip } from "./types" */

const SCREEN_BLUR = 0.3; // pixels², added to every Gaussian in training
const PIXEL_BLUR = 1 / 12; // the variance of a pixel's square
const SUPERSAMPLED_BELOW = 0.4; // of the photos' size
// Each stays bound to the texture unit of its place here.
const TEXTURES = ["centres", "shapes", "harmonics", "order", "ellipses", "paints", "picture"];

/**
 * Hundreds of faint layers need more than 8 bits, and a Gaussian may be brighter than white.
 * @param {WebGL2RenderingContext} gl
 */
function pictureFormat(gl) {
  if (!gl.getExtension("EXT_color_buffer_float") && !gl.getExtension("EXT_color_buffer_half_float")) return gl.RGB10_A2;
  // A GPU blends half floats fastest, but a CPU that stands in for one has to convert each.
  const device = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  return /SwiftShader|llvmpipe/.test(device) && gl.getExtension("EXT_float_blend") ? gl.RGBA32F : gl.RGBA16F;
}

export class Renderer {
  /** @param {HTMLCanvasElement} canvas @param {Lenses} lenses @param {number[]} background */
  constructor(canvas, lenses, background) {
    const options = { alpha: false, antialias: false, depth: false, preserveDrawingBuffer: true };
    const gl = /** @type {WebGL2RenderingContext | null} */ (canvas.getContext("webgl2", options));
    if (!gl) throw new Error("This scene needs WebGL 2. Turn on graphics acceleration, or try another browser.");
    this.gl = gl;
    this.lenses = lenses;
    /** @type {Layout} */
    this.layout = { chunks: [], degree: 0, antialiased: false };
    this.largestSide = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    /** @type {Map<string, WebGLTexture>} */
    this.textures = new Map();
    this.pictureSize = "";
    this.pictureFormat = pictureFormat(gl);
    // Direct3D and Metal take flat values from the first vertex, and otherwise have to emulate the last.
    const provoking = /** @type {any} */ (gl.getExtension("WEBGL_provoking_vertex"));
    provoking?.provokingVertexWEBGL(provoking.FIRST_VERTEX_CONVENTION_WEBGL);

    this.projecting = this.pass(WHOLE_TARGET, PROJECT, gl.createFramebuffer());
    this.blending = this.pass(PLACE_QUADS, BLEND, gl.createFramebuffer());
    this.showing = this.pass(WHOLE_TARGET, SHOW, null);
    const corners = [0, 1, 2, 2, 1, 3];
    const indices = new Uint16Array(6 * QUADS_PER_INSTANCE).map((_, i) => 4 * Math.floor(i / 6) + corners[i % 6]);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, indices, gl.STATIC_DRAW);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.clearColor(background[0], background[1], background[2], 1);

    // Drivers finish compiling at the first draw, which can thus happen while the scene is decoded.
    this.allocate(this.layout, 1);
    const lens = { width: 1, height: 1, focal: [1, 1], principalPoint: [0, 0] };
    this.draw({ ...lens, at: [0, 0, 0], axes: Array(3).fill([0, 0, 0]), near: 1 }, new Uint32Array(TEXTURE_WIDTH), 1);
  }

  /**
   * Returns a function that begins the pass, given its target's size and its uniforms.
   * @param {string} vertex @param {string} fragment @param {WebGLFramebuffer | null} target
   */
  pass(vertex, fragment, target) {
    const gl = this.gl;
    const program = gl.createProgram();
    for (const source of [vertex, fragment]) {
      const shader = /** @type {WebGLShader} */ (
        gl.createShader(source === vertex ? gl.VERTEX_SHADER : gl.FRAGMENT_SHADER)
      );
      gl.shaderSource(shader, PREAMBLE + source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      throw new Error(`This device's graphics cannot draw the scene. ${gl.getProgramInfoLog(program)}`);
    }
    gl.useProgram(program);
    for (const [unit, name] of TEXTURES.entries()) gl.uniform1i(gl.getUniformLocation(program, name), unit);

    /** @type {(width: number, height: number, uniforms: Record<string, number[]>) => void} */
    const begin = (width, height, uniforms) => {
      gl.bindFramebuffer(gl.FRAMEBUFFER, target);
      gl.viewport(0, 0, width, height);
      gl.useProgram(program);
      for (const [name, values] of Object.entries(uniforms)) {
        const location = gl.getUniformLocation(program, name);
        if (values.length === 9) gl.uniformMatrix3fv(location, true, values);
        else gl[/** @type {"uniform1fv"} */ (`uniform${values.length}fv`)](location, values);
      }
    };
    return begin;
  }

  /** @param {string} name */
  select(name) {
    this.gl.activeTexture(this.gl.TEXTURE0 + TEXTURES.indexOf(name));
  }

  /**
   * Replaces a texture. With layers, it is an array.
   * @param {string} name @param {number} format @param {number} width @param {number} height
   */
  newTexture(name, format, width, height, layers = 0) {
    const gl = this.gl;
    const [kind, texture] = [layers ? gl.TEXTURE_2D_ARRAY : gl.TEXTURE_2D, gl.createTexture()];
    gl.deleteTexture(this.textures.get(name) ?? null);
    this.textures.set(name, texture);
    this.select(name);
    gl.bindTexture(kind, texture);
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(kind, filter, gl.NEAREST);
    if (layers) gl.texStorage3D(kind, 1, format, width, height, layers);
    else gl.texStorage2D(kind, 1, format, width, height);
    return texture;
  }

  /** @param {WebGLTexture[]} textures what the pass that has begun is to draw into */
  attach(...textures) {
    const gl = this.gl;
    for (const [index, texture] of textures.entries()) {
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0 + index, gl.TEXTURE_2D, texture, 0);
    }
    gl.drawBuffers(textures.map((_, index) => gl.COLOR_ATTACHMENT0 + index));
  }

  /** @param {Layout} layout @param {number} rows @returns {boolean} whether there is room */
  allocate(layout, rows) {
    const gl = this.gl;
    this.layout = layout;
    this.newTexture("centres", gl.RGBA32F, TEXTURE_WIDTH, rows, 1);
    this.newTexture("shapes", gl.RGBA16I, TEXTURE_WIDTH, rows, SHAPE_LAYERS);
    this.newTexture("harmonics", gl.RGBA8_SNORM, TEXTURE_WIDTH, rows, harmonicLayers(layout.degree) || 1);
    this.newTexture("order", gl.R32UI, TEXTURE_WIDTH, rows);
    this.projecting(1, 1, {});
    this.attach(...["ellipses", "paints"].map((name) => this.newTexture(name, gl.RGBA32UI, TEXTURE_WIDTH, rows)));
    return !layout.chunks.length || gl.getError() !== gl.OUT_OF_MEMORY;
  }

  /** @param {number} row @param {Strip} strip */
  upload(row, { centres, shapes, harmonics }) {
    const gl = this.gl;
    /** @type {[string, number, number, Float32Array | Int16Array | Int8Array][]} */
    const parts = [
      ["centres", gl.RGBA, gl.FLOAT, centres],
      ["shapes", gl.RGBA_INTEGER, gl.SHORT, shapes],
      ["harmonics", gl.RGBA, gl.BYTE, harmonics],
    ];
    for (const [name, format, type, values] of parts) {
      const layers = values.length / centres.length;
      this.select(name);
      if (layers) gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, row, 0, TEXTURE_WIDTH, 1, layers, format, type, values);
    }
  }

  /**
   * @param {Camera} camera
   * @param {Uint32Array} order whole rows, of which the first `count` Gaussians are drawn, nearest first
   * @param {number} count
   */
  draw(camera, order, count) {
    const gl = this.gl;
    const scale = camera.focal[1] / this.lenses.focal;
    const samples = scale < SUPERSAMPLED_BELOW ? 2 : 1; // each way
    const [width, height] = [samples * camera.width, samples * camera.height];
    const [size, rows] = [[width, height], textureRows(count)];
    // Training's blur is part of each Gaussian's look, so in a smaller picture it shrinks with the Gaussian.
    const shrinking = Math.min(1, samples * scale) ** 2;

    this.select("order");
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, TEXTURE_WIDTH, rows, gl.RED_INTEGER, gl.UNSIGNED_INT, order);
    this.projecting(TEXTURE_WIDTH, rows, {
      cameraFromWorld: camera.axes.flat(),
      position: camera.at,
      photoSlopes: this.lenses.slopes,
      size,
      focal: camera.focal.map((value) => samples * value),
      principalPoint: camera.principalPoint.map((value) => samples * value),
      blur: [SCREEN_BLUR * shrinking, PIXEL_BLUR * (1 - shrinking)],
      antialiased: [Number(this.layout.antialiased)],
      degree: [this.layout.degree],
    });
    gl.drawArrays(gl.TRIANGLES, 0, 3);

    this.blending(width, height, { size, count: [count] });
    if (this.pictureSize !== `${size}`) this.attach(this.newTexture("picture", this.pictureFormat, width, height));
    this.pictureSize = `${size}`;
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.enable(gl.BLEND);
    const instances = Math.ceil(count / QUADS_PER_INSTANCE);
    gl.drawElementsInstanced(gl.TRIANGLES, 6 * QUADS_PER_INSTANCE, gl.UNSIGNED_SHORT, 0, instances);
    gl.disable(gl.BLEND);

    if (gl.canvas.width !== camera.width) gl.canvas.width = camera.width;
    if (gl.canvas.height !== camera.height) gl.canvas.height = camera.height;
    this.showing(camera.width, camera.height, { samples: [samples] });
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  /** Waits, without holding the page up, until what was asked for has been drawn. */
  async finished() {
    const gl = this.gl;
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    while (fence && gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED) {
      await new Promise((resolve) => setTimeout(resolve));
    }
    gl.deleteSync(fence);
  }
}
