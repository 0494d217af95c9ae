package setup

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/template"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-dev/carrel/server/internal/config"
)

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestEachKindOfDeploymentLoadsAndPassesItsCheck(t *testing.T) {
	m := newMachine(t)
	for name, more := range map[string]flags{
		"links": nil, "acme": m.acme(), "oidc": m.oidc(),
		"forward-auth": {"forward-auth": "http://auth:9091/verify", "allow": []string{"alice"}, "alert": []string{"alice"}},
		"mutual TLS":   {"client-ca": m.pair(time.Hour, true)["cert"]},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.run(m.minimalFlags(), more, flags{"domain": "IDE.example.com."})
			m.ok(Check(m.dir))
			cfg, err := config.Load(m.path(configFile), noEnv)
			m.ok(err)
			if cfg.PublicURL != "https://"+domain || !slices.Equal(cfg.TrustedProxies, []string{"172.16.76.2"}) ||
				(cfg.Login.Header != "") != (name == "forward-auth") || (cfg.Login.OIDC.Issuer != "") != (name == "oidc") {
				t.Errorf("the settings are %+v", cfg)
			}
			for _, file := range []string{staticFile, routesFile, composeFile} {
				m.ok(yaml.Unmarshal([]byte(m.read(file)), new(map[string]any)))
			}
			for _, used := range regexp.MustCompile(`\$\{(\w+)`).FindAllStringSubmatch(m.read(composeFile), -1) {
				if !strings.Contains(m.read(envFile), "\n"+used[1]+"='") {
					t.Errorf("%s lacks %s", envFile, used[1])
				}
			}
		})
	}
}

func TestEachServiceCanReadOnlyItsOwnSecrets(t *testing.T) {
	for _, umask := range []int{0, 0o077} {
		m := newMachine(t)
		before := syscall.Umask(umask)
		_, err := m.try(m.minimalFlags(), m.oidc())
		syscall.Umask(before)
		m.ok(err)
		for path, want := range map[string]string{
			filepath.Dir(m.dir): "0:0 755", m.dir: "0:0 755", m.path(acmeEnvFile): "0:0 600", m.path(envFile): "0:0 600",
			m.path(configFile): "0:60768 640", m.path(jwtFile): "0:60768 640", m.path(oidcFile): "0:60768 640",
			m.path(traefikDir): "0:60769 750", m.path(keyFile): "0:60769 640",
			m.data: "0:0 711", m.data + "/links": "0:0 711", m.data + "/state": "60768:60768 700", m.data + "/acme": "60769:60769 700",
		} {
			if got := fmt.Sprintf("%s %o", m.owners[path], must(os.Stat(path)).Mode().Perm()); got != want {
				t.Errorf("with umask %o, %s is %s, want %s", umask, path, got, want)
			}
		}
	}
}

func TestALaterRunChangesOnlyWhatItMust(t *testing.T) {
	m := newMachine(t)
	expect := func(got, want map[string]Action) {
		t.Helper()
		if !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	first := m.oidc()
	m.run(m.minimalFlags(), first)
	m.ok(os.Remove(first["oidc-client-secret-file"].(string)))
	expect(m.run(), nil)

	m.host.Image = "carrel-services:two"
	expect(m.run(), map[string]Action{envFile: Updated})
	expect(m.run(m.pair(time.Hour, false, domain, "*."+domain)), map[string]Action{certFile: Updated, keyFile: Updated, envFile: Updated})

	m.edit(configFile, "sandbox: {memory: 2GiB}\n")
	edited, routes := m.read(configFile), m.read(routesFile)
	expect(m.run(), map[string]Action{configFile: Kept, envFile: Updated})
	change := flags{"oidc-issuer": "", "forward-auth": "http://auth/verify"}
	_, err := m.try(change)
	refused(t, err, m.path(configFile))
	if m.read(configFile) != edited || m.read(routesFile) != routes {
		t.Fatal("a refused run wrote something")
	}
	m.force = true
	expect(m.run(change), map[string]Action{configFile: Replaced, routesFile: Updated, envFile: Updated})
	if m.read(configFile+".old") != edited {
		t.Error("the edits are lost")
	}
}

func TestTheServersRecordsAreNeverLeftBehind(t *testing.T) {
	m := newMachine(t)
	m.run(m.minimalFlags())
	m.run(flags{"uid": 5000})
	m.ok(os.WriteFile(filepath.Join(m.data, "state", "carrel.db"), nil, 0o600))
	for _, change := range []flags{{"uid": 6000}, {"data-dir": m.data + "2"}} {
		_, err := m.try(change)
		refused(t, err, "cannot change once the server has run")
	}
}

func TestLosingTheRecordDoesNotTurnOffMutualTLS(t *testing.T) {
	m := newMachine(t)
	m.run(m.minimalFlags(), flags{"client-ca": m.pair(time.Hour, true)["cert"]})
	m.ok(os.Remove(m.path(recordFile)))
	for _, folder := range []string{"state", "acme"} {
		m.ok(os.Remove(filepath.Join(m.data, folder)))
	}
	_, err := m.try(m.minimalFlags())
	refused(t, err, m.path(routesFile))
}

func TestMistakesAreNamedAndNothingIsWritten(t *testing.T) {
	m := newMachine(t)
	link, open := filepath.Join(m.root, "link"), filepath.Join(m.root, "open")
	m.ok(os.Symlink(m.root, link))
	m.ok(os.Mkdir(open, 0o700))
	m.ok(os.Chmod(open, 0o777))
	used := filepath.Join(m.root, "used")
	m.ok(os.MkdirAll(filepath.Join(used, "photos"), 0o700))
	forward := flags{"forward-auth": "http://auth/verify", "allow": []string{"alice"}}
	for _, c := range []struct {
		want  string
		flags []flags
	}{
		{"--domain is needed", []flags{{"domain": ""}}},
		{"is not a domain", []flags{{"domain": "https://" + domain}}},
		{"is not a domain", []flags{{"domain": "192.0.2.1"}}},
		{"is not a domain", []flags{{"domain": "a.example`) || Host(`b.example"}}},
		{"does not cover *.previews.example.net", []flags{{"preview-domain": "previews.example.net"}}},
		{"does not cover *." + domain, []flags{m.pair(time.Hour, false, domain, "*.example.com")}},
		{"does not cover " + domain, []flags{m.pair(time.Hour, false, "*."+domain)}},
		{"is valid only from", []flags{m.pair(-time.Hour, false, domain, "*."+domain)}},
		{"--key must be", []flags{{"key": m.pair(time.Hour, false)["key"]}}},
		{"holds no certificate", []flags{{"cert": m.input("text")}}},
		{"no such file", []flags{{"client-ca": filepath.Join(m.root, "absent")}}},
		{"not a certificate authority", []flags{{"client-ca": m.pair(time.Hour, false)["cert"]}}},
		{"HTTPS needs a certificate", []flags{{"cert": ""}}},
		{"exclude each other", []flags{{"acme-dns": "cloudflare"}}},
		{"needs --acme-env", []flags{m.acme(), {"acme-env": ""}}},
		{"no NAME=value on line 2", []flags{m.acme(), {"acme-env": m.input("A=b\nmade-up")}}},
		{"a value on line 1", []flags{m.acme(), {"acme-env": m.input("A=it's")}}},
		{"not an email address", []flags{m.acme(), {"acme-email": "me"}}},
		{"needs an https address", []flags{m.oidc(), {"oidc-issuer": "http://login.example.com"}}},
		{"is empty", []flags{m.oidc(), {"oidc-client-secret-file": m.input("\n")}}},
		{"--allow is needed", []flags{m.oidc(), {"allow": []string{}}}},
		{"is not a user", []flags{m.oidc(), {"allow": []string{"*.example.com"}}}},
		{"cannot be printed", []flags{m.oidc(), {"allow": []string{"a\nlisten: x"}}}},
		{"exclude each other", []flags{m.oidc(), forward}},
		{"--allow: no effect", []flags{{"allow": []string{"alice"}}}},
		{"cannot carry a user's name", []flags{forward, {"forward-auth-header": "x-forwarded-for"}}},
		{"no user or password", []flags{forward, {"forward-auth": "http://me:made-up@auth/"}}},
		{"--subnet", []flags{{"subnet": "203.0.113.0/24"}}},
		{"--uid", []flags{{"uid": 0}}},
		{"sandboxes run as uid 1000", []flags{{"uid": 999}}},
		{"cannot be used", []flags{{"data-dir": m.root + "/$HOME"}}},
		{"cannot be used", []flags{{"data-dir": "/"}}},
		{"must not hold one another", []flags{{"data-dir": m.path("data")}}},
		{"is a symlink", []flags{{"data-dir": link + "/data"}}},
		{"others than root can write", []flags{{"data-dir": open + "/data"}}},
		{"not Carrel's", []flags{{"data-dir": used}}},
	} {
		_, err := m.try(append([]flags{m.minimalFlags()}, c.flags...)...)
		refused(t, err, c.want)
		if _, statErr := os.Stat(m.dir); statErr == nil || strings.Contains(err.Error(), "made-up") {
			t.Fatalf("%v wrote something, or showed a secret", c.flags)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	const text = `a"b'c\d{{env "HOME"}}$HOME: #é[`
	m := newMachine(t)
	address := "http://auth/?" + strings.ReplaceAll(text, "#", "")
	m.run(m.minimalFlags(), m.acme(), flags{
		"forward-auth": address, "allow": []string{text, "null", "007"},
		"acme-env": m.input("# mine\r\nexport A=\"$B c\"\r\nD=e #f\r\n"),
	})
	cfg, err := config.Load(m.path(configFile), noEnv)
	m.ok(err)
	if !slices.Equal(cfg.Login.Users, []string{text, "null", "007"}) {
		t.Errorf("the users are %q", cfg.Login.Users)
	}
	// Traefik runs the file as a template first.
	var expanded strings.Builder
	m.ok(must(template.New("").Parse(m.read(routesFile))).Execute(&expanded, nil))
	var routes struct {
		HTTP struct {
			Middlewares map[string]map[string]struct{ Address string }
		}
	}
	m.ok(yaml.Unmarshal([]byte(expanded.String()), &routes))
	if got := routes.HTTP.Middlewares["identify"]["forwardAuth"].Address; got != address {
		t.Errorf("the address is %q", got)
	}
	if got := m.read(acmeEnvFile); got != "A='$B c'\nD='e #f'\n" {
		t.Errorf("the credentials are %q", got)
	}
}

func TestCheckRefusesWhatIsMissingOrOutOfStep(t *testing.T) {
	m := newMachine(t)
	refused(t, Check(m.dir), `run "carrel setup"`)
	m.run(m.minimalFlags(), m.oidc(), flags{"client-ca": m.pair(time.Hour, true)["cert"]})
	for _, name := range []string{jwtFile, oidcFile, certFile, keyFile, clientCAs, configFile, routesFile} {
		m.ok(os.Rename(m.path(name), m.path("aside")))
		refused(t, Check(m.dir), m.path(name))
		m.ok(os.Rename(m.path("aside"), m.path(name)))
	}
	m.ok(Check(m.dir))

	// Traefik would not strip this header, so anyone could send it.
	m.run(flags{"oidc-issuer": ""})
	m.edit(configFile, "login: {header: Remote-User, users: [alice]}\n")
	refused(t, Check(m.dir), "login.header is not what Traefik")
	_, err := m.try()
	refused(t, err, "login.header is not what Traefik")
}

func TestTheImageIsNamedByItsContent(t *testing.T) {
	name := func(binary, roots string) string { return must(pack([]byte(binary), []byte(roots))).Name() }
	if first := name("a", "b"); first != name("a", "b") || first == name("c", "b") || first == name("a", "c") {
		t.Error("the name does not follow the content")
	}
}
