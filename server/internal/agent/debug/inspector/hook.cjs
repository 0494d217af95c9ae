// Node.js loads this before a program that Carrel may want to debug. If a debugger is reading the pipe that the
// environment names, the program writes its inspector's address there, and waits up to a minute to be released.
(() => {
  const pipe = process.env.CARREL_DEBUG_PIPE;
  if (!pipe || !require("node:worker_threads").isMainThread) return;
  const fs = require("node:fs");
  try {
    const inspector = require("node:inspector");
    const fd = fs.openSync(pipe, fs.constants.O_WRONLY | fs.constants.O_NONBLOCK);
    if (!inspector.url()) inspector.open(0, "127.0.0.1");
    fs.writeSync(fd, `${process.pid} ${inspector.url()}\n`);
    fs.closeSync(fd);
  } catch {
    return;
  }
  const held = Symbol.for("carrel.held");
  const cell = new Int32Array(new SharedArrayBuffer(4));
  process[held] = true;
  for (const end = Date.now() + 60_000; process[held] && Date.now() < end; ) Atomics.wait(cell, 0, 0, 2);
})();
