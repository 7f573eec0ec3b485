// The Node.js behind a code context. The inspector's REPL mode gives top-level await and lets a later
// run declare a name again.
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const { createRequire } = require("node:module");
const net = require("node:net");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");
const { rewrite } = require("./imports.js");

const agent = new net.Socket({ fd: 0, readable: true, writable: true });
const session = new inspector.Session();
session.connect();

// Node.js takes SIGINT listeners away around an interruptible call, and a signal in that gap ends it. So,
// like its own REPL, this keeps the watchdog running instead. A nested stop reports and clears a signal.
const { startSigintWatchdog, stopSigintWatchdog } = process.binding("contextify");
startSigintWatchdog();
const takeInterrupt = () => startSigintWatchdog() && stopSigintWatchdog();
let poll;

process.on("uncaughtException", (error) => console.error(error));

// An interrupt can stop a stream's own write halfway, after which it writes no more. These keep no state.
for (const stream of [process.stdout, process.stderr]) {
  stream.write = (chunk, ...rest) => {
    const data = Buffer.from(chunk, typeof rest[0] === "string" ? rest[0] : undefined);
    for (let written = 0; written < data.length; ) written += fs.writeSync(stream.fd, data, written);
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  };
}

function report(message) {
  agent.write(JSON.stringify(message) + "\n");
}

// The inspector describes a value. Passing it to a function is how to get the value itself.
function valueOf(remote) {
  if (!remote.objectId && !remote.unserializableValue) return remote.value;
  const { objectId, unserializableValue } = remote;
  session.post("Runtime.callFunctionOn", {
    executionContextId: 1,
    functionDeclaration: "(value) => { globalThis[Symbol.for('stockade')] = value }",
    arguments: [objectId ? { objectId } : { unserializableValue }],
  });
  return globalThis[Symbol.for("stockade")];
}

function evaluate(expression) {
  return new Promise((resolve, reject) => {
    const stopped = () => reject(Object.assign(new Error("The code was interrupted."), { name: "Interrupt", stack: "" }));
    takeInterrupt(); // One that came between runs.
    poll = setInterval(() => takeInterrupt() && stopped(), 50);
    const settle = (failure, reply) => {
      if (failure) stopped();
      else if (reply.exceptionDetails) reject(valueOf(reply.exceptionDetails.exception));
      else resolve(valueOf(reply.result));
    };
    const post = () => session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "run" }, settle);
    try {
      vm.runInNewContext("post()", { post }, { breakOnSigint: true });
    } catch {
      stopped();
    }
  });
}

function formatsOf(value) {
  const formats = { "text/plain": typeof value === "string" ? value : util.inspect(value) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      formats["application/json"] = JSON.stringify(value);
    } catch {
      // It has a cycle or a BigInt, and keeps its text form.
    }
  }
  return formats;
}

async function run({ code, env, cwd, reborn, count }) {
  Object.assign(process.env, reborn);
  const before = Object.keys(env).map((name) => [name, process.env[name]]);
  Object.assign(process.env, env);
  try {
    if (cwd) {
      process.chdir(cwd);
      globalThis.require = createRequire(`${cwd}/`);
    }
    const value = await evaluate(`${rewrite(code)}\n//# sourceURL=cell-${count}`);
    if (value !== undefined) report({ result: { formats: formatsOf(value), is_main: true } });
  } catch (thrown) {
    const error = thrown instanceof Error ? thrown : { name: "Error", message: util.inspect(thrown) };
    const frames = String(error.stack ?? "").split("\n");
    const traceback = frames.filter((line) => !/\(node:|at node:|agent\/kernels|evalmachine/.test(line)).join("\n");
    report({ error: { name: String(error.name), value: String(error.message), traceback } });
  }
  clearInterval(poll);
  session.post("Runtime.releaseObjectGroup", { objectGroup: "run" });
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  agent.write("\0");
}

readline.createInterface({ input: agent }).on("line", (line) => run(JSON.parse(line)));
agent.write("\0");
