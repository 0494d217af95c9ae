package setup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"text/template"

	"github.com/carrel-dev/carrel"
)

//go:embed config.yaml.tmpl
var configTemplate string

// The files of the settings folder.
const (
	configFile  = "config.yaml"
	composeFile = "compose.yaml"
	envFile     = ".env"
	recordFile  = "setup.json"
	jwtFile     = "jwt-secret"
	oidcFile    = "oidc-client-secret"
	acmeEnvFile = "acme.env"
	traefikDir  = "traefik"
	staticFile  = traefikDir + "/traefik.yml"
	routesFile  = traefikDir + "/routes.yml"
	certFile    = traefikDir + "/cert.pem"
	keyFile     = traefikDir + "/key.pem"
	clientCAs   = traefikDir + "/client-ca.pem"
	acmeCAs     = traefikDir + "/acme-ca.pem"
)

// site is all that the files are made from. Its options have been checked.
type site struct {
	Options
	Host
	Dir string
}

func (s site) Previews() string       { return cmp.Or(s.PreviewDomain, s.Domain) }
func (s site) TraefikAddress() string { return s.address("2") }
func (s site) ServerAddress() string  { return s.address("3") }
func (s site) traefikUID() int        { return s.UID + 1 }

func (s site) address(last string) string { return strings.TrimSuffix(s.Subnet, "0/24") + last }

// quote joins its parts into one YAML string. Traefik runs its routes as a Go
// template before it parses them, so a brace is escaped too.
func quote(parts ...string) string {
	return strings.ReplaceAll(strconv.QuoteToASCII(strings.Join(parts, "")), "{", `\x7b`)
}

var templates = template.Must(template.Must(template.New(configFile+".tmpl").Funcs(template.FuncMap{
	"quote":   quote,
	"pattern": func(domain string) string { return strings.ReplaceAll(domain, ".", "[.]") },
}).Parse(configTemplate)).ParseFS(carrel.Traefik, "deploy/traefik/*.tmpl"))

func (s site) render(name string) ([]byte, error) {
	var out bytes.Buffer
	err := templates.ExecuteTemplate(&out, strings.TrimPrefix(name, traefikDir+"/")+".tmpl", s)
	return out.Bytes(), err
}

// variables returns the .env file that fills in the Compose file. Its two digests make Compose replace the
// services whose files have changed.
func (s site) variables(files []*file) []byte {
	var forCarrel, forTraefik []byte
	for _, f := range files {
		if strings.HasPrefix(f.name, traefikDir+"/") {
			forTraefik = append(forTraefik, digest(f.content)...)
		} else if f.name == configFile || f.name == oidcFile {
			forCarrel = append(forCarrel, digest(f.content)...)
		}
	}
	out := []byte("# From \"carrel setup\", for compose.yaml. Put changes of your own in compose.override.yaml.\n")
	for _, v := range []struct {
		name  string
		value any
	}{
		{"CARREL_IMAGE", s.Image}, {"CARREL_DIR", s.Dir}, {"CARREL_DATA", s.DataDir}, {"CARREL_DOCKER_SOCKET", s.Socket},
		{"CARREL_CPUS", min(s.CPUs, 2)}, // The engine refuses more than it has.
		{"CARREL_SUBNET", s.Subnet}, {"CARREL_SPARE_ADDRESSES", s.address("128/25")},
		{"CARREL_UID", s.UID}, {"CARREL_ADDRESS", s.ServerAddress()}, {"CARREL_SETTINGS", digest(forCarrel)[:16]},
		{"TRAEFIK_UID", s.traefikUID()}, {"TRAEFIK_ADDRESS", s.TraefikAddress()}, {"TRAEFIK_SETTINGS", digest(forTraefik)[:16]},
	} {
		out = fmt.Appendf(out, "%s='%v'\n", v.name, v.value)
	}
	return out
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
