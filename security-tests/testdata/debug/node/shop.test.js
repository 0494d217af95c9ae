const assert = require("node:assert");
const test = require("node:test");
const { total } = require("./shop.js");

test("total of one", () => total([99]));
test("total", () => assert.equal(total([3, 4]), 6));
