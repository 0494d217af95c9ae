package config

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

// The values of tools.jail.
const (
	JailRequired = "required"
	JailOptional = "optional"
)

// Tools is the gateway that runs real commands for agents.
type Tools struct {
	// Dir holds the packs, the trusted keys and the policy. See Config.ToolsDir.
	Dir string `yaml:"dir"`
	// Wait is how long a call waits for the user's answer, before it says that it is waiting.
	Wait          time.Duration `yaml:"wait"`
	Jail          string        `yaml:"jail"`
	AllowUnsigned bool          `yaml:"allow_unsigned"`
	// Hosts say how workers reach a host that is private, or has no name.
	Hosts       []Rule       `yaml:"hosts"`
	Credentials []Credential `yaml:"credentials"`
}

// Credential is the operator's source for one that a pack asks for.
type Credential struct {
	Name string `yaml:"name"`
	// Pack and User narrow it.
	Pack string `yaml:"pack"`
	User string `yaml:"user"`

	File    string   `yaml:"file"`
	Command []string `yaml:"command"`
	// TokenURL and the rest are for OAuth 2.
	TokenURL         string   `yaml:"token_url"`
	ClientID         string   `yaml:"client_id"`
	ClientSecretFile string   `yaml:"client_secret_file"`
	SubjectTokenFile string   `yaml:"subject_token_file"`
	Scopes           []string `yaml:"scopes"`
	Audience         string   `yaml:"audience"`
}

// ToolsDir is tools.dir, or else a folder of the server's own.
func (c Config) ToolsDir() string { return cmp.Or(c.Tools.Dir, filepath.Join(c.StateDir(), "tools")) }

func (l *loader) validateTools(t *Tools) {
	if t.Dir != "" {
		l.absolute("tools.dir", &t.Dir)
	}
	within(l, "tools.wait", t.Wait, 0, time.Hour)
	l.oneOf("tools.jail", &t.Jail, JailRequired, JailOptional)
	for i := range t.Hosts {
		name, r := yamlfile.EntryPath("tools.hosts", i), &t.Hosts[i]
		if l.validateRule(name, r); !r.Private && r.To == "" {
			l.reject(name, `it needs "to" or "private": a pack's hosts are allowed without it, and egress.rules denies one`)
		}
	}
	for i := range t.Credentials {
		l.validateCredential(yamlfile.EntryPath("tools.credentials", i), &t.Credentials[i])
	}
}

func (l *loader) validateCredential(name string, c *Credential) {
	if !variableName.MatchString(c.Name) {
		l.reject(name, `it needs the name that the pack knows it by, like "name: KUBE_TOKEN"`)
	} else if min(len(c.File), 1)+min(len(c.Command), 1)+min(len(c.TokenURL), 1) != 1 {
		l.reject(name, "give exactly one of file, command and token_url")
	}
	c.Pack, c.Scopes = strings.ToLower(c.Pack), words(c.Scopes)
	l.command(name+".command", &c.Command)
	for i, path := range []*string{&c.File, &c.ClientSecretFile, &c.SubjectTokenFile} {
		if *path != "" {
			l.absolute(name+[]string{".file", ".client_secret_file", ".subject_token_file"}[i], path)
		}
	}
	switch {
	case c.TokenURL == "":
		if c.ClientID+c.ClientSecretFile+c.SubjectTokenFile+c.Audience != "" || len(c.Scopes) > 0 {
			l.reject(name, "its keys for OAuth 2 do nothing without token_url")
		}
	case !keepsSecrets(c.TokenURL):
		l.reject(name+".token_url", "it must start with https://, and hold no password")
	case c.ClientID == "" || c.ClientSecretFile+c.SubjectTokenFile == "":
		l.reject(name, "token_url needs client_id, and client_secret_file or subject_token_file")
	}
}

func keepsSecrets(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.User != nil {
		return false
	}
	addr, _ := netip.ParseAddr(parsed.Hostname())
	return parsed.Scheme == "https" || parsed.Scheme == "http" && addr.IsLoopback()
}
