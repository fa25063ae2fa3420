/** In the frame in which the Gaussians are stored. */
export type Vector = number[];

/** A camera's position, a point that it looks at, and a direction that is upward in its picture. */
export type Pose = { at: Vector; to: Vector; up: Vector };

/** In pixels, from the top-left corner. */
export type Lens = { width: number; height: number; focal: number[]; principalPoint: number[] };

export type Viewpoint = Pose & { lens: Lens };

/** It looks along +z, with +x right and +y down. `axes` are those three. */
export type Camera = Lens & { at: Vector; axes: Vector[]; near: number };

/** Where a photo was taken, what it saw, how far one may stray from there, and how far sink. */
export type Station = { at: Vector; to: Vector; leeway: number; drop: number };

export type Movement = "orbit" | "walk";

/** The photos' focal length in pixels, or 0 if it is unknown, and the tangents of half the fields of view. */
export type Lenses = { focal: number; slopes: number[] };

/** What stage.py tells the page about its scene. */
export type Stage = {
  up: Vector;
  movement: Movement;
  /** The first is the first view. */
  stops: Viewpoint[];
  /** The stations in order, each as `[...at, ...to, leeway, drop]`. */
  route: number[][];
  /** Whether photos were taken there, so that the camera is to stay near it. */
  isConfined: boolean;
  lenses: Lenses;
  near: number;
  background: number[];
  /** Where the chunks are, beside the page, if they are not in it. */
  folder: string | null;
};

/** As a file's header lists it. `bounds` are the low corner of its Gaussians' centres, and then the high one. */
export type Chunk = { count: number; block: number; level: number; bounds: number[] };

export type Layout = { chunks: Chunk[]; degree: number; antialiased: boolean };

/** A piece of the file, in base64 or as it is. */
export type Content = string | ArrayBuffer;

/** `get` is for a chunk that it `has`, and gives null if that did not arrive after all. */
export type Delivery = { has(index: number): boolean; get(index: number): Promise<Content | null> };

/** Gaussians in order, whatever file they are from. `attributes` may return the same array each time. */
export type Source = { count: number; degree: number; attributes(row: number): Float64Array };

/** One row of the textures, as packing.js describes them. */
export type Strip = { count: number; centres: Float32Array; shapes: Int16Array; harmonics: Int8Array };

export type Question =
  | { header: Content }
  | { index: number; content: Content }
  | { room: number }
  | { rows: number[]; strips: Strip[] }
  | { emptied: number[] }
  | { camera: Camera }
  | { direction: Vector };

declare global {
  /** From page.html: says what is holding the scene up, or with no text, that nothing is. */
  function tell(trouble: string): void;
}
