package doctor

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/engine/enginetest"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

func noEnv(string) string { return "" }

func settings(t *testing.T) config.Config {
	cfg := config.Default(noEnv)
	cfg.DataDir = filepath.Join(t.TempDir(), "data")
	cfg.Listen = "127.0.0.1:0"
	return cfg
}

func expect(t *testing.T, name string, status Status, words string, checks ...Check) {
	t.Helper()
	for _, check := range checks {
		if check.Status != OK && check.Fix == "" {
			t.Errorf("no fix in %+v", check)
		}
		if check.Name == name && check.Status == status && strings.Contains(check.Detail+" "+check.Fix, words) {
			return
		}
	}
	t.Errorf("want %s to be %s with %q, got %+v", name, status, words, checks)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestProtectionsAreSeenOnTheRealEngine(t *testing.T) {
	cfg := settings(t)
	cfg.Sandbox.UID, cfg.Sandbox.Memory, cfg.Sandbox.PIDs, cfg.Sandbox.CPUs = 1234, 200*config.MiB, 99, 0.5
	report := Run(t.Context(), cfg, Options{Getenv: noEnv})
	for name, words := range map[string]string{
		"engine": "Docker", "user": "1234", "memory": "200MiB", "pids": "99", "cpu": "0.5",
		"swap": "", "seccomp": "", "capabilities": "", "privileges": "", "root": "", "network": "",
	} {
		expect(t, name, OK, words, report.Checks...)
	}
	expect(t, "separation", Warn, "carrel up", report.Checks...)
	if !report.OK {
		t.Errorf("the report failed: %+v", report)
	}
}

func TestWhatTheRealEngineLacksFails(t *testing.T) {
	for words, change := range map[string]func(*config.Sandbox){
		"docker pull carrel-absent":    func(s *config.Sandbox) { s.Image = "carrel-absent" },
		`has no runtime "absent"`:      func(s *config.Sandbox) { s.Runtime = "absent" },
		"a test container did not run": func(s *config.Sandbox) { s.DiskIO = config.DiskIO{Device: "/dev/absent", Write: config.MiB} },
	} {
		cfg := settings(t)
		change(&cfg.Sandbox)
		report := Run(t.Context(), cfg, Options{Getenv: noEnv})
		var text strings.Builder
		must(t, report.WriteText(&text))
		if report.OK || !strings.Contains(text.String(), words) {
			t.Errorf("want a failure with %q, got:\n%s", words, &text)
		}
	}
}

func TestAWeakOrAbsentEngineFails(t *testing.T) {
	cfg := settings(t)
	cfg.Proxy.DockerHost = enginetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(system.Info{OSType: "linux", MemoryLimit: true})
	})
	checks := Run(t.Context(), cfg, Options{Getenv: noEnv}).Checks
	expect(t, "sandbox", Fail, "swapaccount=1", checks...)
	expect(t, "sandbox", Fail, "seccomp", checks...)

	cfg.Proxy.DockerHost += ".absent"
	checks = Run(t.Context(), cfg, Options{Getenv: noEnv}).Checks
	expect(t, "engine", Fail, "no socket", checks...)
	expect(t, "data folder", OK, "will be made", checks...)
}

func TestALimitThatIsNotInForceFails(t *testing.T) {
	configured := settings(t).Sandbox
	judge := func(output string) []Check {
		return protections(configured, system.Info{DefaultRuntime: "runc"}, spec.Host{}, views{inside: parseObservations(output)})
	}
	v2 := judge("memory=1073741824\nswap=0\npids=max\nquota=200000 100000\nSeccomp=0\n")
	expect(t, "memory", OK, "1GiB", v2...)
	expect(t, "swap", OK, "", v2...)
	expect(t, "cpu", OK, "2 cores", v2...)
	expect(t, "pids", Fail, `"max"`, v2...)
	expect(t, "seccomp", Fail, "not in force", v2...)
	expect(t, "root", Warn, "not confirmed", v2...)

	v1 := judge("memory=1073741824\nmemory+swap=2147483648\nquota=-1\nperiod=100000\n")
	expect(t, "swap", Fail, "2147483648", v1...)
	expect(t, "cpu", Fail, "-1", v1...)
}

func TestLabelInForceAgainstLabelAskedFor(t *testing.T) {
	const name = "apparmor/selinux"
	selinux := system.Info{SecurityOptions: []string{"name=selinux"}}
	profile := config.Sandbox{AppArmorProfile: "carrel"}
	expect(t, name, OK, "carrel", checkLabel(profile, system.Info{}, "carrel (enforce)"))
	expect(t, name, Fail, "complain", checkLabel(profile, system.Info{}, "carrel (complain)"))
	expect(t, name, Fail, "docker-default", checkLabel(profile, system.Info{}, "docker-default (enforce)"))
	expect(t, name, OK, "container_t", checkLabel(config.Sandbox{}, selinux, "system_u:system_r:container_t:s0:c1,c2"))
	expect(t, name, Fail, "carrel_t", checkLabel(config.Sandbox{SELinuxType: "carrel_t"}, selinux, "system_u:system_r:container_t:s0"))
	expect(t, name, Warn, "neither", checkLabel(config.Sandbox{}, system.Info{}, "unconfined"))
}

func TestOpenFilesAreReported(t *testing.T) {
	cfg := settings(t)
	must(t, os.MkdirAll(cfg.StateDir(), 0o700))
	expect(t, "data folder", OK, "only its owner", checkDataDir(cfg))
	must(t, os.Chmod(cfg.StateDir(), 0o750))
	expect(t, "data folder", Fail, "chmod 700", checkDataDir(cfg))
	must(t, os.Chmod(cfg.DataDir, 0o777))
	expect(t, "data folder", Fail, "chmod go-w", checkDataDir(cfg))

	file := filepath.Join(cfg.DataDir, "it's")
	cfg.File, cfg.JWTSecretFile = file, file
	must(t, os.WriteFile(file, []byte(strings.Repeat("k", 32)), 0o600))
	expect(t, "jwt secret", OK, "32 bytes", checkSecret(cfg, noEnv))
	expect(t, "jwt secret", Fail, "5 bytes", checkSecret(cfg, func(string) string { return "short" }))
	must(t, os.Chmod(file, 0o666))
	expect(t, "jwt secret", Warn, "any user", checkSecret(cfg, noEnv))
	expect(t, "settings", Fail, `it'\''s'`, checkSettingsFile(cfg))
	expect(t, "jwt secret", Fail, "will not start", checkSecret(config.Config{PublicURL: "https://a.test"}, noEnv))
}

func TestListenAddress(t *testing.T) {
	cfg := settings(t)
	expect(t, "listen", OK, "only this machine", checkListen(t.Context(), cfg))
	taken, err := net.Listen("tcp", cfg.Listen)
	must(t, err)
	defer taken.Close()
	cfg.Listen = taken.Addr().String()
	expect(t, "listen", Warn, "in use", checkListen(t.Context(), cfg))
	cfg.Listen = ":7680"
	expect(t, "listen", Fail, "open to the network", checkListen(t.Context(), cfg))
}

func TestSeparation(t *testing.T) {
	cfg := settings(t)
	socket := filepath.Join(t.TempDir(), "socket")
	must(t, os.WriteFile(socket, nil, 0o600))
	expect(t, "separation", Warn, "share uid", checkSeparation(cfg, socket))
	cfg.Proxy.ServerUID = os.Getuid() + 54321
	expect(t, "separation", OK, `under "carrel up" the promise`, checkSeparation(cfg, socket))
	must(t, os.Chmod(socket, 0o666))
	expect(t, "separation", Warn, "can open", checkSeparation(cfg, socket))
	must(t, os.MkdirAll(cfg.StateDir(), 0o700))
	expect(t, "separation", Warn, "share uid", checkSeparation(cfg, socket))
}

func FuzzAnImageCannotDriveTheTerminal(f *testing.F) {
	f.Add("label=\x1b[2J (enforce)\nquota=1 NaN\nmemory+swap=\x07\n")
	f.Fuzz(func(t *testing.T, output string) {
		var text strings.Builder
		seen := views{parseObservations(output), parseObservations(output)}
		report := Report{Checks: protections(config.Sandbox{}, system.Info{}, spec.Host{}, seen)}
		must(t, report.WriteText(&text))
		if strings.ContainsAny(text.String(), "\x1b\x07\r\u009b") {
			t.Fatalf("control characters in %q", &text)
		}
	})
}
