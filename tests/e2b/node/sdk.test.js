// npm's SDK, unchanged. test_node.py starts the server and sets the addresses.
import assert from "node:assert/strict";
import { after, test } from "node:test";

import { CommandExitError, NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";

// Without these, the SDK would call E2B's own hosts.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.equal(new URL(process.env[name]).hostname, "127.0.0.1");
}

const sbx = await Sandbox.create({ envs: { GREETING: "hello" }, metadata: { from: "node" } });
after(() => sbx.kill());

test("a cell streams its output, and keeps its variables", async () => {
  const lines = [];
  const onStdout = (message) => lines.push(message.line);
  await sbx.runCode("import os; x = 20; print(os.environ['GREETING'], 'é')", { onStdout });
  assert.equal(lines.join(""), "hello é\n");
  assert.equal((await sbx.runCode("x + 22")).text, "42");
});

test("a result in a rich form", async () => {
  const code = "class Bold:\n  def _repr_html_(self): return '<b>1</b>'\nBold()";
  assert.equal((await sbx.runCode(code)).results[0].html, "<b>1</b>");
});

test("an error", async () => {
  const { error } = await sbx.runCode("1 / 0");
  assert.equal(error.name, "ZeroDivisionError");
  assert.match(error.traceback, /1 \/ 0/);
});

test("a runaway cell times out, and keeps the earlier variables", async () => {
  await sbx.runCode("kept = 7");
  await assert.rejects(sbx.runCode("while True: pass", { timeoutMs: 500 }), TimeoutError);
  assert.equal((await sbx.runCode("kept")).text, "7");
});

test("bash", async () => {
  const { logs } = await sbx.runCode("pwd", { language: "bash" });
  assert.equal(logs.stdout.join(""), "/home/user\n");
});

test("a command in the foreground", async () => {
  assert.equal((await sbx.commands.run("echo $GREETING")).stdout, "hello\n");
  await assert.rejects(
    sbx.commands.run("echo no >&2; exit 3"),
    (error) => error instanceof CommandExitError && error.exitCode === 3 && error.stderr === "no\n",
  );
});

test("a command in the background, with live stdin", async () => {
  const started = await sbx.commands.run("read name; echo hi $name", { background: true, stdin: true });
  const listed = await sbx.commands.list();
  assert.deepEqual(listed.map((command) => command.pid), [started.pid]);
  await started.disconnect();
  const again = await sbx.commands.connect(started.pid);
  await sbx.commands.sendStdin(started.pid, "Ada\n");
  assert.equal((await again.wait()).stdout, "hi Ada\n");
});

test("a command can be killed", async () => {
  const started = await sbx.commands.run("sleep 60", { background: true });
  assert.equal(await started.kill(), true);
  await assert.rejects(started.wait(), CommandExitError);
});

test("files", async () => {
  await sbx.files.write("notes/a.txt", "é");
  await sbx.files.write([{ path: "notes/b.bin", data: new Uint8Array([0, 255]).buffer }]);
  await sbx.files.rename("notes/a.txt", "notes/c.txt");
  assert.equal(await sbx.files.read("/home/user/notes/c.txt"), "é");
  assert.deepEqual([...(await sbx.files.read("notes/b.bin", { format: "bytes" }))], [0, 255]);
  assert.deepEqual((await sbx.files.list("notes")).map((entry) => entry.name), ["b.bin", "c.txt"]);
  assert.equal((await sbx.files.getInfo("notes/b.bin")).size, 2);
  assert.equal(await sbx.files.makeDir("notes"), false);
  await sbx.files.remove("notes");
  assert.equal(await sbx.files.exists("notes"), false);
  await assert.rejects(sbx.files.read("notes/c.txt"), NotFoundError);
});

test("list, pause, connect and kill", async () => {
  const other = await Sandbox.create({ metadata: { from: "another" } });
  await other.runCode("y = 5");
  await other.setTimeout(60_000);
  await other.pause();
  const query = { metadata: { from: "another" } };
  const listed = await Sandbox.list({ query }).nextItems();
  assert.deepEqual(listed.map((info) => [info.sandboxId, info.state]), [[other.sandboxId, "paused"]]);
  const resumed = await Sandbox.connect(other.sandboxId);
  assert.equal((await resumed.runCode("y")).text, "5");
  await resumed.kill();
  assert.equal(await resumed.isRunning(), false);
  await assert.rejects(Sandbox.connect(other.sandboxId), NotFoundError);
});

test("what is refused says why", async () => {
  await assert.rejects(sbx.commands.run("id", { user: "root" }), /root/);
  await assert.rejects(sbx.createCodeContext(), /context/);
  await assert.rejects(sbx.runCode("1", { language: "r" }), /Python and bash/i);
  await assert.rejects(sbx.pty.create({ cols: 80, rows: 24, onData() {} }), /terminal/);
  await assert.rejects(sbx.files.watchDir(".", () => {}), /watch/);
  await assert.rejects(Sandbox.create("unknown"), /template/);
});
