"""The web page's decoder, kept running in Node.js."""

import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import eagles.web

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

# Each message either way starts with its length. A reply is a table, after its shape, or else an error.
DRIVER = """
    import { readSync, writeFileSync } from "node:fs";
    function receive(length) {
      const bytes = Buffer.alloc(length);
      for (let at = 0, count; at < length; at += count) {
        if (!(count = readSync(0, bytes, at, length - at))) process.exit();
      }
      return bytes;
    }
    function reply(content) {
      try {
        const header = readHeader(content);
        const rows = header.chunks
          .map((chunk, index) => ({ ...chunk, index }))
          .sort((a, b) => a.block - b.block)
          .map(({ start, end, index }) => decodeChunk(header, index, content.subarray(start, end)))
          .flatMap(({ count, latents, attributes }) =>
            Array.from({ length: count }, (_, row) => [...latents(row), ...attributes(row)]));
        const [{ latents, bias }] = header.decoders;
        const shape = [0, header.count, latents.length, bias.length];
        return Buffer.from(new Float32Array([shape, ...rows].flat()).buffer);
      } catch (error) {
        return Buffer.from(String(error));
      }
    }
    for (;;) {
      const answer = reply(receive(receive(4).readUInt32LE()));
      writeFileSync(1, Buffer.concat([Buffer.from(Uint32Array.of(answer.length).buffer), answer]));
    }
"""


@pytest.fixture(scope="module")
def in_javascript(tmp_path_factory):
    """From a file's bytes to its latents and attributes. What the decoder throws becomes a ValueError."""
    script = tmp_path_factory.mktemp("decoder") / "decode.mjs"
    decoder = Path(eagles.web.__file__).with_name("viewer") / "decoder.js"
    script.write_text(f'import {{ decodeChunk, readHeader }} from "{decoder.as_uri()}";{DRIVER}')

    def decode(content):
        node.stdin.write(struct.pack("<I", len(content)) + content)
        node.stdin.flush()
        answer = node.stdout.read(*struct.unpack("<I", node.stdout.read(4)))
        if answer[0]:
            raise ValueError(answer.decode())
        count, latents, attributes = map(int, np.frombuffer(answer, np.float32, 4)[1:])
        return np.hsplit(
            np.frombuffer(answer[16:], np.float32).reshape(count, latents + attributes), [latents]
        )

    with subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        decode.pid = node.pid
        yield decode
