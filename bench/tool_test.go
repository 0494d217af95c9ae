package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/bench/testserver"
)

const versionPack = `name: bench
credentials: {TOKEN: {}}
programs: {git: /usr/bin/git}
env: {TOKEN: "{{credentials.TOKEN}}"}
tools: [{name: version, description: Print the version., class: read-only, project: read,
  binary: git, credentials: TOKEN, hosts: bench.test, args: --version}]`

// timeCallsScript runs git and calls the tool by turns, with a rest of some seconds before each. It
// prints medians in milliseconds. Its rounds fit within the limits on calls.
const timeCallsScript = `python3 - %v <<'END'
import json, statistics, subprocess, sys, time
mcp = subprocess.Popen(["carrel", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
replies = open(mcp.stdout.fileno(), closefd=False)
def ask(method, **params):
    mcp.stdin.write(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)).encode() + b"\n")
    return json.loads(replies.readline())["result"]
def timed(work):
    time.sleep(float(sys.argv[1]))
    began = time.perf_counter()
    return work(), (time.perf_counter() - began) * 1000
call = lambda: ask("tools/call", name="carrel.gateway", arguments=dict(tool="bench_version"))["structuredContent"]
ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=dict(name="bench", version="1"))
cold, rounds = timed(call)[1], []
for _ in range(100):
    printed, direct = timed(lambda: subprocess.check_output(["/usr/bin/git", "--version"], text=True))
    result, took = timed(call)
    assert result["stdout"] == printed, result
    sync = result["receiptMicros"] / 1000
    rounds.append((direct, took - sync, sync))
direct, warm, sync = map(statistics.median, zip(*rounds))
print(json.dumps({"ms/cold": cold, "ms/direct": direct, "ms/warm": warm,
                  "ms/added": warm - direct, "ms/receipts": sync, "ratio": warm / direct}))
END`

// A call is timed as an agent in the sandbox sees it, over MCP, less the time that its two
// receipts take to reach the disk. After a rest, each process on the way has to be woken.
func BenchmarkToolCall(b *testing.B) {
	for _, rest := range []time.Duration{0, 100 * time.Millisecond} {
		b.Run(fmt.Sprint("rest-", rest), func(b *testing.B) { benchmarkToolCall(b, rest) })
	}
}

func benchmarkToolCall(b *testing.B, rest time.Duration) {
	dir := b.TempDir()
	testserver.Check(b, os.Mkdir(filepath.Join(dir, "pack"), 0o755))
	for name, content := range map[string]string{
		"pack/pack.yaml": versionPack, "token": "made-up-token",
		"policy.yaml": `rules: [{name: all, verdict: allow, when: 'size(input) == 0'}]`,
	} {
		testserver.Check(b, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	c := testserver.Up(b, "CARREL_TOOLS_DIR="+dir, "CARREL_TOOLS_CREDENTIALS={name: TOKEN, file: "+dir+"/token}")
	c.CLI("pack", "keygen", dir+"/key")
	c.CLI("pack", "sign", dir+"/pack", "--key", dir+"/key.key")
	c.CLI("pack", "trust", dir+"/key.pub")
	c.CLI("pack", "install", dir+"/pack")
	var medians map[string]float64
	for b.Loop() {
		testserver.Check(b, json.Unmarshal([]byte(c.Sh(fmt.Sprintf(timeCallsScript, rest.Seconds()))), &medians))
	}
	b.ReportMetric(0, "ns/op")
	for unit, value := range medians {
		b.ReportMetric(value, unit)
	}
}
