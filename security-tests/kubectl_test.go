//go:build full

package securitytests

import (
	"encoding/base64"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// startCluster starts a real API server for the name kubernetes.default.svc, and returns its address and its certificates.
func startCluster(t *testing.T, token string) (address string, roots []byte) {
	bin, dir := strings.TrimSpace(string(must(exec.CommandContext(t.Context(), "./kube.sh").Output())(t))), t.TempDir()
	start := func(name string, args ...string) {
		var output syncBuffer
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, name), args...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{}, &output
		check(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Wait()
			if t.Failed() {
				t.Logf("%s said:\n%.3000s", name, output.String())
			}
		})
	}
	check(t, os.WriteFile(filepath.Join(dir, "tokens"), []byte(token+",admin,1,system:masters\n"), 0o600))
	store, peer, address := "http://"+freeAddress(t), "http://"+freeAddress(t), freeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	check(t, exec.CommandContext(t.Context(), "openssl", "genrsa", "-out", filepath.Join(dir, "accounts.key")).Run())
	start("etcd", "--listen-client-urls", store, "--advertise-client-urls", store, "--listen-peer-urls", peer,
		"--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	start("kube-apiserver", "--etcd-servers", store, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--secure-port", port,
		"--cert-dir=.", "--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=accounts.key",
		"--service-account-signing-key-file=accounts.key")
	eventually(t, "the API server", func() bool {
		curl := exec.CommandContext(t.Context(), "curl", "-q", "-sfk", "--noproxy", "*",
			"-H", "Authorization: Bearer "+token, "https://"+address+"/api/v1/namespaces/default")
		return curl.Run() == nil
	})
	return address, must(os.ReadFile(filepath.Join(dir, "apiserver.crt")))(t)
}

func TestTheKubectlPackWorksOnARealAPIServer(t *testing.T) {
	t.Parallel()
	const token, server = "made-up-token-of-the-cluster", "kubernetes.default.svc:6443"
	address, roots := startCluster(t, token)
	g := up(t, `CARREL_TOOLS_HOSTS={host: "`+server+`", to: "`+address+`"}`, "CARREL_TOOLS_WAIT=0s").withPolicy(`
rules:
  - {name: all, verdict: allow, tool: kubectl_*}
  - {name: deleting, verdict: ask, tool: kubectl_delete}
  - {name: secrets, verdict: deny, class: read-only, when: 'has(input.kind) && input.kind.startsWith("secret")'}`)
	g.mustCLI("pack", "install", "kubectl", "--set", "server="+server, "--set", "ca="+base64.StdEncoding.EncodeToString(roots))
	g.storeSecret("KUBE_TOKEN", "wrong")
	wantText(t, "a wrong token", g.tool(1, "run", "kubectl_get", "kind=deployments").Stderr, "logged in")
	g.storeSecret("KUBE_TOKEN", token)

	wantText(t, "apply", g.tool(0, "run", "kubectl_apply", `manifest=
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: none.invalid/web}]}`).Stdout, "deployment.apps/web created")
	web := []string{"kind=deployment", "name=web"}
	g.tool(0, append([]string{"run", "kubectl_scale", "replicas=3"}, web...)...)
	g.tool(0, append([]string{"run", "kubectl_restart"}, web...)...)
	wantText(t, "get", g.tool(0, "run", "kubectl_get", "kind=deployments", "selector=app=web").Stdout, "web", "0/3")
	wantText(t, "describe", g.tool(0, append([]string{"run", "kubectl_describe"}, web...)...).Stdout, "3 desired", "restartedAt")
	wantText(t, "logs", g.tool(1, "run", "kubectl_logs", "pod=web-1", "previous=true").Stderr, `"web-1" not found`)
	g.tool(77, "run", "kubectl_get", "kind=secrets")
	g.tool(2, "run", "kubectl_get", "kind=pods,secrets")
	g.tool(2, "run", "kubectl_get", "kind=pods", "name=--raw=/api")

	held := g.tool(75, append([]string{"run", "kubectl_delete"}, web...)...)
	check(t, g.api.Answer(testCtx(t), held.ID, protocol.Answer{Verdict: protocol.VerdictAllow}))
	wantText(t, "delete", g.tool(0, "result", held.ID).Stdout, `"web" deleted`)
	g.tool(1, append([]string{"run", "kubectl_get"}, web...)...)
	g.wantNoLeak(token)
}

func TestWhereTheJailCannotBeEnforcedAToolIsRefusedUnlessTheOperatorOptsOut(t *testing.T) {
	t.Parallel()
	e := gVisorEngine(t)
	g := up(t, e.settings("CARREL_SANDBOX_RUNTIME=runsc", "CARREL_TOOLS_ALLOW_UNSIGNED=true")...).withPolicy(allowAll)
	check(t, os.WriteFile(filepath.Join(g.newFolder("pack"), "pack.yaml"), []byte(`{name: probe, programs: {bash: /usr/bin/bash},
  tools: [{name: say, description: Greet., class: read-only, binary: bash, args: [-c, echo hello]}]}`), 0o644))
	g.mustCLI("pack", "install", g.newFolder("pack"))
	got := g.tool(125, "run", "probe_say")
	if got.ExitCode != nil || !strings.Contains(got.Reason, "the jail cannot be enforced here (landlock") {
		t.Errorf("got %+v", got)
	}
	g.server.stop(t, syscall.SIGKILL)
	g.env = append(g.env, "CARREL_TOOLS_JAIL=optional")
	g.startUp()
	g.in = g.connect()
	got = g.tool(0, "run", "probe_say")
	outcome := g.receiptsOf(got.ID)[1].Detail
	if got.Stdout != "hello\n" || outcome["signer"] != "unsigned" || outcome["jail_opt_out"] != "true" ||
		strings.Contains(outcome["enforced"], "landlock") {
		t.Errorf("got %+v, and the receipt %v", got, outcome)
	}
	wantText(t, "what was lacking", outcome["not_enforced"], "landlock")
	g.server.awaitLog(t, "tools.jail is optional")
}
