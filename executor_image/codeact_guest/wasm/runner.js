// Boots Pyodide and hands over to the kernel: `runner.js SETTINGS_JSON`.
//
// None of this is a boundary, since Python can reach JavaScript. The boundary is Deno's permissions,
// of which the last is given up below, and the host's checks.
import { limitDisk } from "./disk.js";
import { Link } from "./link.js";
import { loadPyodide } from "../runtime/pyodide.mjs";

const settings = JSON.parse(Deno.args[0]);
const here = import.meta.dirname;
const LIBRARY = "/opt/codeact.zip";

async function boot(options) {
  const pyodide = await loadPyodide({
    indexURL: `${here}/../runtime/`,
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
    pyodide.runPython(`import sys; sys.path.insert(1, "${LIBRARY}"); import codeact_guest.wasm.runtime`);
  }
  return pyodide;
}

async function restore() {
  const snapshot = Deno.readFileSync(`${here}/snapshot.bin`);
  const pyodide = await boot({ _loadSnapshot: snapshot });
  snapshot.buffer.transfer(0); // Pyodide would keep this copy for good
  return pyodide;
}

function end(error) {
  console.error(String(error?.message ?? error).slice(-2000));
  Deno.exit(error?.type === "MemoryError" ? settings.outOfMemoryStatus : 1);
}

if (settings.makeSnapshot) {
  const pyodide = await boot({ _makeSnapshot: true });
  pyodide.runPython("codeact_guest.wasm.runtime.preload()");
  Deno.writeFileSync(`${here}/snapshot.bin`, pyodide.makeMemorySnapshot());
  Deno.exit(0);
}

const pyodide = await restore().catch(() => boot({}));
for (const { path, format, folder } of settings.archives) {
  pyodide.unpackArchive(Deno.readFileSync(path), format, folder ? { extractDir: folder } : {});
}
const link = new Link(pyodide, Deno.openSync(settings.stopFile));
const disk = limitDisk(pyodide.FS, settings.disk);

pyodide._api.fatal_error = end; // its own would print our frames into the step's output

const names = ["read", "write", "net", "env", "sys", "run", "ffi", "import"];
Deno.permissions.revokeSync({ name: "read" });
const held = names.filter((name) => Deno.permissions.querySync({ name }).state === "granted");
for (const path of [here, settings.stopFile, ...settings.archives.map(({ path }) => path)]) {
  if (Deno.permissions.querySync({ name: "read", path }).state === "granted") held.push("read");
}
gc({ type: "major", execution: "sync", flavor: "last-resort" });

try {
  pyodide.pyimport("codeact_guest.wasm.runtime").main(
    (step) => link.beginStep(step),
    () => (link.endStep(), disk.sweep()),
    (milliseconds) => link.sleep(milliseconds),
    (limit) => link.limitOutput(limit),
    settings.digest,
    held.join(" "),
  );
} catch (error) {
  end(error);
}
