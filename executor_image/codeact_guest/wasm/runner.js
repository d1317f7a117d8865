// Starts Pyodide and hands over to the kernel: `runner.js SETTINGS_JSON`.
//
// Nothing in these scripts is a boundary, since Python can reach JavaScript. The boundary is Deno's
// permissions, of which the last are given up below, and the host's checks.
import { makeSnapshot, restore } from "./boot.js";
import { limitDisk } from "./disk.js";
import { Link } from "./link.js";

const settings = JSON.parse(Deno.args[0]);

function end(error) {
  console.error(String(error?.message ?? error).slice(-2000));
  Deno.exit(error?.type === "MemoryError" ? settings.outOfMemoryStatus : 1);
}

// Returns those that Deno still grants.
function giveUpPermissions() {
  // Deno grants imports from a few well-known hosts, even under --deny-import.
  for (const name of ["read", "import"]) Deno.permissions.revokeSync({ name });
  const paths = [import.meta.dirname, settings.stopFile, ...settings.archives.map(({ path }) => path)];
  return [
    ...["read", "write", "net", "env", "sys", "run", "ffi", "import"].map((name) => ({ name })),
    ...paths.map((path) => ({ name: "read", path })),
  ].filter((permission) => Deno.permissions.querySync(permission).state === "granted");
}

if (settings.makeSnapshot) {
  await makeSnapshot(settings);
  Deno.exit(0);
}

const pyodide = await restore(settings);
for (const { path, format, folder } of settings.archives) {
  pyodide.unpackArchive(Deno.readFileSync(path), format, { extractDir: folder ?? pyodide._api.sitePackages });
}
const link = new Link(pyodide, Deno.openSync(settings.stopFile));
const disk = limitDisk(pyodide.FS, settings.disk);
const held = giveUpPermissions();
pyodide._api.fatal_error = end; // its own would print our frames into the step's output

try {
  pyodide.pyimport("codeact_guest.wasm.runtime").main(
    (step) => link.beginStep(step),
    () => (link.endStep(), disk.sweep()),
    (milliseconds) => link.sleep(milliseconds),
    (stream) => link.captures[stream].written,
    () => link.framesSent(),
    (limit) => link.limitOutput(limit),
    (bytes, hasMore) => link.giveInput(bytes.toJs(), hasMore),
    settings.digest,
    held.map(({ name }) => name).join(" "),
  );
} catch (error) {
  end(error);
}
