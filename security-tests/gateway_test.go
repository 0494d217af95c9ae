package securitytests

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	probeToken = "made-up-token-of-the-probe"
	allowAll   = "rules: [{name: careless, verdict: allow, tool: '*'}]"
)

// gateway is "carrel up" with packs, and an agent's view of it.
type gateway struct {
	*carrel
	in sandboxConn
}

func (c *carrel) withPolicy(policy string) gateway {
	g := gateway{c, c.connect()}
	check(c.t, os.MkdirAll(g.toolsPath(""), 0o755))
	g.setPolicy(policy)
	return g
}

// withProbe signs and installs the pack in testdata, as an operator would.
func (c *carrel) withProbe(policy string) gateway {
	g := c.withPolicy(policy)
	check(c.t, os.CopyFS(filepath.Join(c.home, "probe"), os.DirFS("testdata/probe")))
	c.mustCLI("pack", "keygen", "author")
	c.mustCLI("pack", "sign", "probe", "--key", "author.key")
	c.mustCLI("pack", "trust", "author.pub")
	c.mustCLI("pack", "install", "probe")
	g.storeSecret("PROBE_TOKEN", probeToken)
	return g
}

func (g gateway) toolsPath(name string) string {
	return filepath.Join(g.dataDir, "state", "tools", name)
}

func (g gateway) setPolicy(text string) {
	check(g.t, os.WriteFile(g.toolsPath("policy.yaml"), []byte(text), 0o644))
}

func (g gateway) storeSecret(name, value string) {
	must(g.api.SetSecret(testCtx(g.t), protocol.NewSecret{Name: name, Value: value}))(g.t)
}

// tool runs "carrel tool" in the sandbox, and checks its exit status.
func (g gateway) tool(status int, args ...string) (result protocol.ToolResult) {
	g.t.Helper()
	got := g.in.run(append([]string{"carrel", "tool", "--json"}, args...)...)
	if got.status != status || json.Unmarshal([]byte(got.stdout), &result) != nil {
		g.t.Fatalf("carrel tool %.300q gave %+v, and not the status %d", args, got, status)
	}
	return result
}

// wantAttempts has a tool of the probe pack evaluate each Python expression. wanted says which must succeed.
func (g gateway) wantAttempts(tool, setUp string, wanted map[string]bool) {
	g.t.Helper()
	expressions := slices.Sorted(maps.Keys(wanted))
	code := "import ctypes, json, mmap, os, shutil, socket, subprocess\n" + setUp + `
results = {}
for expression in ` + string(must(json.Marshal(expressions))(g.t)) + `:
    try:
        eval(expression)
        results[expression] = ""
    except (OSError, subprocess.CalledProcessError) as error:
        results[expression] = repr(error)
print(json.dumps(results))`
	var refusals map[string]string
	check(g.t, json.Unmarshal([]byte(g.tool(0, "run", tool, "code="+code).Stdout), &refusals))
	for expression, works := range wanted {
		if refusal, tried := refusals[expression]; !tried || works != (refusal == "") {
			g.t.Errorf("%s: %s gave %q", tool, expression, refusal)
		}
	}
}

// receiptsOf returns a call's receipts, oldest first.
func (g gateway) receiptsOf(id string) (receipts []protocol.Receipt) {
	g.t.Helper()
	check(g.t, json.Unmarshal([]byte(g.mustCLI("receipts", "ls", "--json", "--action", "tool", "--text", id)), &receipts))
	return receipts
}

// wantNoLeak looks for a secret in all that the sandbox, the receipts and the log hold.
func (g gateway) wantNoLeak(secret string) {
	g.t.Helper()
	seen := g.in.sh(`cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null | tr '\0' '\n'
		find /workspace ~ /tmp /run -type f -size -2M -exec cat {} + 2>/dev/null || true`)
	if strings.Contains(seen+g.mustCLI("receipts", "export")+g.server.stderr.String(), secret) {
		g.t.Error("the credential is in the sandbox, the receipts or the log")
	}
}
