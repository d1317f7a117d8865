// Loads Pyodide, from its memory snapshot where that works.
import * as snapshot from "./snapshot.js";

const here = import.meta.dirname;
const runtime = `${here}/../runtime/`;
const LIBRARY = "/opt/codeact.zip";
const SNAPSHOT = `${here}/snapshot.bin`;

// Pose as a bare JavaScript shell. Under Node's name, Pyodide loads Node's modules, which is slow
// and hands them to Python.
delete globalThis.process;
Object.assign(globalThis, {
  read: Deno.readTextFileSync,
  load: () => {},
  readbuffer: (path) => Deno.readFileSync(path).buffer,
  WorkerGlobalScope: class {}, // for Emscripten, which then takes its randomness from `crypto`
  location: { href: "" },
});

// As a module, this megabyte would first be parsed by Deno too, which adds a fifth to the start.
async function emscriptenFactory() {
  const path = `${runtime}pyodide.asm.mjs`;
  const source = Deno.readTextFileSync(path).replaceAll("import.meta.url", '""');
  const script = `(() => { "use strict"; ${source.replace(/export\s+default/, "return")} })()`;
  const [factory] = Deno[Deno.internal]?.core?.evalContext?.(script, "file:///pyodide.asm.js") ?? [];
  return factory ?? (await import(path)).default;
}

async function boot(settings, options = {}, withHeap = () => {}) {
  const { loadPyodide } = await import("../runtime/pyodide.mjs");
  const createModule = await emscriptenFactory();
  const pyodide = await loadPyodide({
    indexURL: runtime,
    async createPyodideModule(moduleSettings) {
      const module = await createModule(moduleSettings);
      withHeap(module.HEAPU8);
      return module;
    },
    lockFileContents: { info: settings.pyodide, packages: {} },
    jsglobals: { Object, Array, setTimeout, clearTimeout },
    env: { HOME: settings.home, MPLBACKEND: "Agg", PYTHONDONTWRITEBYTECODE: "1" },
    _sysExecutable: "python",
    ...options,
  });
  // A snapshot holds no files.
  pyodide.FS.mkdirTree("/opt");
  pyodide.FS.writeFile(LIBRARY, Deno.readFileSync(`${here}/library.zip`), { canOwn: true });
  if (!options._loadSnapshot) {
    pyodide.runPython(`import sys; sys.path.insert(1, "${LIBRARY}")`);
    pyodide.runPython("import codeact_guest.wasm.runtime");
  }
  return pyodide;
}

export async function restore(settings) {
  try {
    const { header, readInto } = snapshot.open(SNAPSHOT);
    return await boot(settings, { _loadSnapshot: header }, readInto);
  } catch (error) {
    console.error(`starting without the snapshot: ${error}`);
    return boot(settings);
  }
}

export async function makeSnapshot(settings) {
  let usedAtStart;
  const note = (heap) => (usedAtStart = snapshot.usedPages(heap));
  const pyodide = await boot(settings, { _makeSnapshot: true }, note);
  pyodide.runPython("codeact_guest.wasm.runtime.preload()");
  snapshot.save(SNAPSHOT, pyodide, usedAtStart);
}
