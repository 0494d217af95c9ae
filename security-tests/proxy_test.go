package securitytests

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
)

func TestProxyRefusesForbiddenRequests(t *testing.T) {
	t.Parallel()
	p := startRecordedProxy(t, 5)
	own := p.create()
	p.want(http.StatusNoContent, "POST /containers/"+own+"/start", "")

	// Each request would be harmless if it got through: it names only this
	// test's container and folders, or something that does not exist.
	var forbidden [][2]string
	for _, line := range []string{
		"GET /images/json", "POST /images/load", "POST /images/create", "POST /build", "GET /volumes", "DELETE /volumes/ID",
		"GET /networks", "POST /networks/ID/connect", "GET /plugins", "GET /swarm", "GET /secrets", "GET /system/df",
		"GET /containers/ID/archive?path=/tmp", "PUT /containers/ID/archive?path=/tmp", "POST /containers/ID/update",
		"GET /containers/ID/logs?stdout=1", "GET /containers/ID/top", "POST /containers/ID/kill", "POST /containers/ID/rename",
		"GET /containers/ID/../../images/json", "GET /containers/ID%2Fjson", "GET //info", "GET /containers/" + own[:12] + "/json",
		"GET /containers/json?filters=%7B%7D", "GET /containers/json?all=1&all=0", "DELETE /containers/ID?link=1",
		"GET /version", "GET /events", "POST /containers/ID/stop", "GET /exec/ID/json",
	} {
		line = strings.ReplaceAll(line, "ID", own)
		forbidden = append(forbidden, [2]string{line}, [2]string{strings.Replace(line, " ", " /v1.44", 1)})
	}
	forbidden = append(forbidden,
		[2]string{"POST /v1.23/containers/" + own + "/start", ""},
		[2]string{"POST /containers/" + own + "/start", `{"ReadonlyRootfs":false}`},
	)

	relay := proxyEncode(t,
		container.ExecOptions{Cmd: []string{"/usr/local/bin/carrel", "relay"}, AttachStdin: true, AttachStdout: true, AttachStderr: true})
	for _, change := range [][2]string{
		{`"User":""`, `"User":"0"`}, {`"Privileged":false`, `"Privileged":true`}, {`"Tty":false`, `"Tty":true`},
		{`"Env":null`, `"Env":["A=b"]`}, {`"relay"`, `"help"`},
	} {
		forbidden = append(forbidden, [2]string{"POST /containers/" + own + "/exec", proxyReplace(t, relay, change)})
	}

	// A container that is only created runs nothing, and none of these starts.
	good, outside := p.createBody(), t.TempDir()
	for _, change := range [][2]string{
		{`"Privileged":false`, `"Privileged":true`},
		{`"Privileged":false`, `"Privileged":true,"Privileged":false`},
		{`"Privileged":false`, `"Privileged":false,"privileged":true`},
		{`"Privileged":false`, `"Privileged":false,"Unknown":1`},
		{`"Binds":null`, `"Binds":["` + outside + `:/outside"]`},
		{`"Binds":null`, `"Binds":null,"Bindſ":["` + outside + `:/outside"]`},
		{`"ReadonlyRootfs":true`, `"ReadonlyRootfs":false`},
		{`"CAP_CHOWN"`, `"CAP_CHOWN","CAP_DAC_OVERRIDE"`},
		{`"CapDrop":["ALL"]`, `"CapDrop":null`},
		{`"no-new-privileges"`, `"no-new-privileges","seccomp=unconfined"`},
		{`"NetworkMode":"none"`, `"NetworkMode":"host"`},
		{`"PidMode":""`, `"PidMode":"container:` + own + `"`},
		{`"GroupAdd":null`, `"GroupAdd":["0"]`},
		{`"User":"` + proxyUser, `"User":"0:0`},
		{`"carrel-sandbox:latest"`, `"carrel-other:latest"`},
		{`1073741824`, `68719476736`},
		{`"PidsLimit":512`, `"PidsLimit":-1`},
		{`"Labels":{`, `"Labels":{"carrel.installation":"other",`},
		{filepath.Join(p.dataDir, "projects", proxyProject), outside},
		{filepath.Join(p.dataDir, "projects", proxyProject), filepath.Join(p.dataDir, "state")},
		{good, good + "{}"},
		{good, good + strings.Repeat(" ", 64<<10)},
	} {
		forbidden = append(forbidden, [2]string{"POST /containers/create", proxyReplace(t, good, change)})
	}

	p.drain()
	for _, request := range forbidden {
		var refusal struct{ Message string }
		if err := json.Unmarshal(p.want(http.StatusForbidden, request[0], request[1]), &refusal); err != nil || refusal.Message == "" {
			t.Errorf("%s was refused without a reason", request[0])
		}
		if calls := p.drain(); len(calls) > 0 {
			t.Errorf("%s reached the engine as %v", request[0], calls)
		}
	}

	// The unchanged bodies pass, and the relay does record.
	p.want(http.StatusCreated, "POST /containers/create", good)
	p.want(http.StatusCreated, "POST /containers/"+own+"/exec", relay)
	if calls := p.drain(); !slices.Contains(calls, "POST /containers/create") {
		t.Errorf("the engine received only %v", calls)
	}
	if logged := strings.Count(p.stop(), "verdict=refused"); logged != len(forbidden) {
		t.Errorf("%d of %d refusals were logged", logged, len(forbidden))
	}
}

func TestProxySeesOnlyItsOwnContainers(t *testing.T) {
	t.Parallel()
	mine, theirs := startRecordedProxy(t, 5), startRecordedProxy(t, 5)
	foreign, own := theirs.create(), mine.create()

	if ids := mine.list(); !slices.Equal(ids, []string{own}) {
		t.Errorf("listed %v, want only %s", ids, own)
	}
	mine.drain()
	requests := []string{"GET /json", "GET /stats", "POST /start", "POST /pause", "POST /unpause", "POST /wait", "DELETE ?force=1"}
	for _, line := range requests {
		mine.want(http.StatusForbidden, strings.Replace(line, " ", " /containers/"+foreign, 1), "")
	}
	for _, calls := range mine.drain() {
		if calls != "GET /containers/"+foreign+"/json" {
			t.Errorf("the engine received %s", calls)
		}
	}
	theirs.want(http.StatusNoContent, "DELETE /containers/"+foreign, "")

	// The engine's events would reveal other installations' containers, so the server gets none.
	mine.want(http.StatusForbidden, "GET /events?since=0", "")
	if calls := mine.drain(); len(calls) > 0 {
		t.Errorf("the engine received %v", calls)
	}
}

func TestProxyCapsContainers(t *testing.T) {
	t.Parallel()
	p := startRecordedProxy(t, 3)
	statuses := make([]int, 12)
	var all sync.WaitGroup
	for i := range statuses {
		body := p.createBody()
		all.Go(func() { statuses[i], _, _ = p.send("POST /containers/create", body) })
	}
	all.Wait()
	slices.Sort(statuses)
	ids := p.list()
	if !slices.Equal(statuses, append(slices.Repeat([]int{http.StatusCreated}, 3), slices.Repeat([]int{http.StatusForbidden}, 9)...)) ||
		len(ids) != 3 {
		t.Fatalf("got %v, and %d containers exist", statuses, len(ids))
	}
	p.want(http.StatusNoContent, "DELETE /containers/"+ids[0], "")
	p.create()
}

const proxyProject = "project000000001"

var proxyUser = fmt.Sprintf("%d:%d", cmp.Or(os.Getuid(), 1000), cmp.Or(os.Getgid(), 1000))

// proxySpec is the hardened spec at the default settings, written out here so
// that a change to it fails these tests.
const proxySpec = `{
	"Image": "carrel-sandbox:latest", "User": "$USER", "Hostname": "carrel", "WorkingDir": "/", "StopSignal": "SIGKILL",
	"Entrypoint": ["/usr/local/bin/carrel", "init", "--link=exec"], "Env": ["HOME=/home/carrel"], "Healthcheck": {"Test": ["NONE"]},
	"Labels": {"carrel.role": "sandbox", "carrel.id": "$ID", "carrel.project": "$PROJECT", "carrel.link": "exec",
		"carrel.guest": "$GUEST", "carrel.workspace": "$DATA/projects/$PROJECT"},
	"HostConfig": {
		"ReadonlyRootfs": true, "CapDrop": ["ALL"], "CapAdd": ["CAP_CHOWN"], "SecurityOpt": ["no-new-privileges"],
		"NetworkMode": "none", "ExtraHosts": ["carrel:127.0.0.1"], "IpcMode": "private", "CgroupnsMode": "private",
		"Init": false, "RestartPolicy": {"Name": "no"},
		"Sysctls": {"kernel.shm_rmid_forced": "1", "net.ipv6.conf.lo.disable_ipv6": "0", "net.ipv4.ip_unprivileged_port_start": "0"},
		"Dns": ["127.0.0.53"], "DnsSearch": ["."], "DnsOptions": ["ndots:0"],
		"LogConfig": {"Type": "json-file", "Config": {"max-size": "1m", "max-file": "2"}},
		"Memory": 1073741824, "MemorySwap": 1073741824, "CpuShares": 512, "CpuPeriod": 100000, "CpuQuota": 200000,
		"PidsLimit": 512, "Ulimits": [{"Name": "core"}], "ShmSize": 67108864,
		"Tmpfs": {
			"/tmp": "rw,nosuid,nodev,exec,mode=1777,size=402653184,nr_inodes=49152",
			"/dev/shm": "rw,nosuid,nodev,noexec,mode=1777,size=67108864,nr_inodes=8192"
		},
		"Mounts": [
			{$BIND, "Source": "$DATA/guests/$GUEST", "Target": "/usr/local/bin/carrel", "ReadOnly": true},
			{$BIND, "Source": "$DATA/projects/$PROJECT", "Target": "/workspace"},
			{$BIND, "Source": "$DATA/homes/$PROJECT", "Target": "/home/carrel"}
		]
	}
}`

// recordedProxy is "carrel socket-proxy", with a recording relay between it and
// the real engine.
type recordedProxy struct {
	t       *testing.T
	dataDir string
	client  *http.Client
	// stop removes the containers, ends the process and returns its log.
	stop func() string

	mu    sync.Mutex
	calls []string
}

func proxyEncode(t *testing.T, value any) string {
	encoded, err := json.Marshal(value)
	check(t, err)
	return string(encoded)
}

func proxyReplace(t *testing.T, body string, change [2]string) string {
	if !strings.Contains(body, change[0]) {
		t.Fatalf("the body has no %s", change[0])
	}
	return strings.ReplaceAll(body, change[0], change[1])
}

func proxyTransport(socket string) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
}

func startRecordedProxy(t *testing.T, maxContainers int) *recordedProxy {
	binary, engine := os.Getenv("CARREL_BIN"), strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	if binary == "" || engine == "" {
		t.Fatal(`CARREL_BIN and DOCKER_HOST must be set: run "make security-test"`)
	}
	root, err := os.MkdirTemp("", "proxy") // t.TempDir is too long for a socket
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(root)) })
	p := &recordedProxy{t: t, dataDir: filepath.Join(root, "data")}
	p.client = &http.Client{Transport: proxyTransport(filepath.Join(p.dataDir, "run", "proxy.sock")), Timeout: time.Minute}

	listener, err := net.Listen("unix", filepath.Join(root, "relay.sock"))
	check(t, err)
	relay := &http.Server{Handler: &httputil.ReverseProxy{Transport: proxyTransport(engine), Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker"
		p.mu.Lock()
		defer p.mu.Unlock()
		p.calls = append(p.calls, r.In.Method+" "+r.In.URL.Path)
	}}}
	go func() { _ = relay.Serve(listener) }()
	t.Cleanup(func() { relay.Close() })

	uid, gid, _ := strings.Cut(proxyUser, ":")
	var log bytes.Buffer
	cmd := exec.Command(binary, "socket-proxy")
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.Env = []string{
		"HOME=" + t.TempDir(), "CARREL_DATA_DIR=" + p.dataDir, "CARREL_PROXY_DOCKER_HOST=unix://" + listener.Addr().String(),
		fmt.Sprint("CARREL_PROXY_MAX_CONTAINERS=", maxContainers), "CARREL_SANDBOX_UID=" + uid, "CARREL_SANDBOX_GID=" + gid,
		failOnRaces(t),
	}
	check(t, cmd.Start())
	end := sync.OnceValue(func() string {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		return log.String()
	})
	t.Cleanup(func() {
		if output := end(); t.Failed() {
			t.Logf("the proxy logged:\n%s", output)
		}
	})
	eventually(t, "the proxy to answer", func() bool {
		status, _, _ := p.send("GET /_ping", "")
		return status == http.StatusOK
	})
	p.stop = sync.OnceValue(func() string {
		for _, id := range p.list() {
			p.want(http.StatusNoContent, "DELETE /containers/"+id+"?force=1", "")
		}
		return end()
	})
	t.Cleanup(func() { p.stop() })
	return p
}

// drain returns the calls that reached the engine since the last drain.
func (p *recordedProxy) drain() (calls []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	calls, p.calls = p.calls, nil
	return calls
}

func (p *recordedProxy) send(line, body string) (int, []byte, error) {
	method, target, _ := strings.Cut(line, " ")
	req, err := http.NewRequest(method, "http://docker"+target, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	reply, err := p.client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	return reply.StatusCode, answer, err
}

func (p *recordedProxy) want(status int, line, body string) []byte {
	p.t.Helper()
	got, answer, err := p.send(line, body)
	if err != nil || got != status {
		p.t.Fatalf("%s %.3000s\ngot %d %s, %v, want %d", line, body, got, answer, err, status)
	}
	return answer
}

// createBody returns an admissible body, as the Docker client library sends it.
func (p *recordedProxy) createBody() string {
	guests, err := os.ReadDir(filepath.Join(p.dataDir, "guests"))
	check(p.t, err)
	values := map[string]string{
		"DATA": p.dataDir, "USER": proxyUser, "PROJECT": proxyProject, "GUEST": guests[0].Name(), "ID": strings.ToLower(rand.Text()[:16]),
		"BIND": `"Type": "bind", "BindOptions": {"Propagation": "rprivate", "NonRecursive": true}`,
	}
	var body container.CreateRequest
	check(p.t, json.Unmarshal([]byte(os.Expand(proxySpec, func(name string) string { return values[name] })), &body))
	return proxyEncode(p.t, body)
}

func (p *recordedProxy) create() string {
	p.t.Helper()
	var created container.CreateResponse
	check(p.t, json.Unmarshal(p.want(http.StatusCreated, "POST /containers/create", p.createBody()), &created))
	return created.ID
}

func (p *recordedProxy) list() (ids []string) {
	var all []container.Summary
	check(p.t, json.Unmarshal(p.want(http.StatusOK, "GET /containers/json?all=1", ""), &all))
	for _, one := range all {
		ids = append(ids, one.ID)
	}
	return ids
}
