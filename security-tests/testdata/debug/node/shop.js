// Shop has a planted bug: its discount is taken for each item, and not once.
const { spawnSync } = require("node:child_process");
const http = require("node:http");

function discounted(sum) {
  return sum - 1; // in discounted
}

function total(prices) {
  let sum = 0;
  for (const price of prices) {
    sum += price; // adds
    sum = discounted(sum); // calls
  }
  return sum; // returns
}

function answer(visits) {
  return `visit ${visits}`; // answers
}

function hoard() {
  const numbers = Array.from({ length: 250 }, (_, i) => i * 2);
  const long = `${"0123456789".repeat(7000)}end`;
  const [password, key, stored] = [`hunter${2}`, `ghp_${"a1B2".repeat(9)}`, process.env.STORED];
  console.log(numbers.length, long.length, password.length, key, stored); // hoards
}

function caught() {
  try {
    throw new Error("a small matter");
  } catch {}
}

function main(mode, port) {
  if (mode === "serve") {
    let visits = 0;
    http.createServer((_, reply) => reply.end(answer(++visits))).listen(port, "127.0.0.1");
  } else if (mode === "hoard") {
    hoard();
  } else if (mode === "crash") {
    console.log("about to crash");
    caught();
    throw new Error("out of stock"); // crashes
  } else if (mode === "parent") {
    spawnSync(process.execPath, [__filename, "child"]);
  } else if (mode === "child") {
    setInterval(() => total([7]), 20);
  } else {
    console.log("total", total([10, 20, 30]));
  }
}

module.exports = { total };
if (require.main === module) main(...process.argv.slice(2));
