// Pyodide's memory snapshot, stored without its empty pages and read straight into the heap.
// Touching fresh memory is most of what a restore costs.
//
// The file holds the size of an index, the index as JSON, and the pages that the index lists.

const PAGE = 1 << 16;

export function usedPages(heap) {
  const words = new Int32Array(heap.buffer, heap.byteOffset, heap.length / 4);
  const pages = new Set();
  for (let start = 0; start < heap.length; start += PAGE) {
    if (words.subarray(start / 4, (start + PAGE) / 4).some(Boolean)) pages.add(start);
  }
  return pages;
}

// `usedAtStart` are the pages that a new instance fills by itself, which must be overwritten.
export function save(path, pyodide, usedAtStart) {
  const snapshot = pyodide.makeMemorySnapshot();
  const headerSize = snapshot.length - pyodide._module.HEAP8.length;
  const heap = snapshot.subarray(headerSize);
  const pages = [...usedPages(heap).union(usedAtStart)].sort((a, b) => a - b);
  const header = snapshot.subarray(0, headerSize).toBase64();
  const index = new TextEncoder().encode(JSON.stringify({ header, pages }));
  const parts = [
    new Uint8Array(Uint32Array.of(index.length).buffer),
    index,
    ...pages.map((start) => heap.subarray(start, start + PAGE)),
  ];
  for (const part of parts) Deno.writeFileSync(path, part, { append: true });
}

export function open(path) {
  const file = Deno.openSync(path);
  const fill = (bytes) => {
    if (!bytes.length || file.readSync(bytes) !== bytes.length) throw new Error("bad snapshot");
    return bytes;
  };
  const [size] = new Uint32Array(fill(new Uint8Array(4)).buffer);
  const { header, pages } = JSON.parse(new TextDecoder().decode(fill(new Uint8Array(size))));
  return {
    header: Uint8Array.fromBase64(header),
    readInto(heap) {
      for (const start of pages) fill(heap.subarray(start, start + PAGE));
      file.close();
    },
  };
}
