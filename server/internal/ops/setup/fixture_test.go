package setup

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const domain = "ide.example.com"

// flags is a command line, by the flags' names.
type flags map[string]any

// machine is a host on which setup runs, with no need for root.
type machine struct {
	*testing.T
	root, dir, data string
	host            Host
	force           bool
	// owners has, by path, the uid:gid that root would have set.
	owners map[string]string
}

func newMachine(t *testing.T) *machine {
	// Unlike t.TempDir, it has a plain name and a mode that no umask widens.
	made := must(os.MkdirTemp("", "carrel setup"))
	t.Cleanup(func() { _ = os.RemoveAll(made) })
	root := must(filepath.EvalSymlinks(made))
	return &machine{
		T: t, root: root, dir: filepath.Join(root, "etc", "carrel"), data: filepath.Join(root, "data"),
		host: Host{Socket: "/var/run/docker.sock", CPUs: 8, Image: "carrel-services:one"}, owners: map[string]string{},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (m *machine) ok(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// input writes a file of the operator's, and returns its path.
func (m *machine) input(content string) string {
	path := filepath.Join(m.root, rand.Text())
	m.ok(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }
func (m *machine) read(name string) string { return string(must(os.ReadFile(m.path(name)))) }

func (m *machine) edit(name, more string) {
	m.ok(os.WriteFile(m.path(name), []byte(m.read(name)+more), 0o600))
}

// pair returns the flags for a self-signed certificate that ends after left.
func (m *machine) pair(left time.Duration, authority bool, names ...string) flags {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	cert := &x509.Certificate{
		DNSNames: names, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(left),
		IsCA: authority, BasicConstraintsValid: true,
	}
	encode := func(kind string, der []byte) string {
		return m.input(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return flags{
		"cert": encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key))),
		"key":  encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

// minimalFlags returns the flags that a first run needs.
func (m *machine) minimalFlags() flags {
	f := m.pair(time.Hour, false, domain, "*."+domain)
	f["domain"], f["data-dir"] = domain, m.data
	return f
}

func (m *machine) acme() flags {
	return flags{"cert": "", "key": "", "acme-dns": "cloudflare", "acme-env": m.input("TOKEN=made-up")}
}

func (m *machine) oidc() flags {
	return flags{
		"oidc-issuer": "https://login.example.com", "oidc-client-id": "carrel",
		"oidc-client-secret-file": m.input("made-up"), "allow": []string{"*@example.com"},
	}
}

// try runs setup with all the flags, of which the last wins.
func (m *machine) try(all ...flags) (map[string]Action, error) {
	req, given := Request{Dir: m.dir, Force: m.force}, map[string]bool{}
	for _, f := range all {
		m.ok(convert(f, &req.Options))
		for name := range f {
			given[name] = true
		}
	}
	req.Given = func(flag string) bool { return given[flag] }
	plan, err := Prepare(req, m.host)
	if err != nil {
		return nil, err
	}
	actions := map[string]Action{}
	for _, f := range plan.Report().Files {
		if f.Action != Unchanged && f.Path != m.path(recordFile) {
			actions[must(filepath.Rel(m.dir, f.Path))] = f.Action
		}
	}
	return actions, plan.write(disk{chown: func(path string, uid, gid int) error {
		m.owners[path] = fmt.Sprintf("%d:%d", uid, gid)
		return nil
	}})
}

// run runs setup, and returns the actions on the files that changed, except setup.json.
func (m *machine) run(all ...flags) map[string]Action {
	m.Helper()
	actions, err := m.try(all...)
	m.ok(err)
	return actions
}
