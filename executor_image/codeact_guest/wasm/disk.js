// Gives Emscripten's in-memory file system a quota, and has large files grow in place. By itself it
// copies a file each time that it grows, and the garbage would count against `memory`.

const ENOSPC = 51;
const LARGE = 1 << 20;

export function limitDisk(FS, quota) {
  const { MEMFS } = FS.filesystems;
  const { expandFileStorage, resizeFileStorage } = MEMFS;
  const { write } = MEMFS.ops_table.file.stream;
  const { hashRemoveNode } = FS;
  const removed = new Set();
  let used = 0;

  function sweep() {
    for (const node of removed) {
      if (node.parent.contents[node.name] !== node) {
        if (FS.streams.some((stream) => stream?.node === node)) continue;
        if (node.contents.buffer.resizable) node.contents.buffer.resize(0);
        used -= node.charged;
      }
      removed.delete(node);
    }
  }

  function charge(node, size) {
    if (removed.size) sweep();
    const growth = size - (node.charged ?? 0);
    if (used + growth > quota) throw new FS.ErrnoError(ENOSPC);
    used += growth;
    node.charged = size;
  }

  function resizeInPlace(node, size) {
    if (!node.contents.buffer.resizable) {
      const small = node.contents.subarray(0, Math.min(size, node.usedBytes));
      node.contents = new Uint8Array(new ArrayBuffer(small.length, { maxByteLength: quota }));
      node.contents.set(small);
    }
    node.contents.buffer.resize(size);
  }

  const isLarge = (node, size) => size > LARGE || node.contents.buffer.resizable;

  MEMFS.expandFileStorage = (node, size) => {
    if (size > node.contents.length) (isLarge(node, size) ? resizeInPlace : expandFileStorage)(node, size);
  };
  MEMFS.resizeFileStorage = (node, size) => {
    charge(node, size);
    (isLarge(node, size) ? resizeInPlace : resizeFileStorage)(node, size);
    node.usedBytes = size;
    node.ctime = node.mtime = Date.now();
  };
  MEMFS.ops_table.file.stream.write = (stream, buffer, offset, size, position, canOwn) => {
    charge(stream.node, Math.max(stream.node.usedBytes, size && position + size));
    return write(stream, buffer, offset, size, position, canOwn);
  };
  FS.hashRemoveNode = (node) => {
    if (node.charged) removed.add(node);
    hashRemoveNode(node);
  };
  return { sweep };
}
