package setup

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Report says what a plan does, and what is left to the operator.
type Report struct {
	URL   string   `json:"url"`
	Image string   `json:"image"`
	Files []Change `json:"files"`
	// DNS lists the names that must lead to this machine.
	DNS []string `json:"dns"`
	// RedirectURI is to be registered with the OIDC provider, if there is one.
	RedirectURI string `json:"redirect_uri,omitempty"`
	// Next lists shell commands.
	Next []string `json:"next"`
}

// Change is one file's part in a Report.
type Change struct {
	Path   string `json:"path"`
	Action Action `json:"action"`
}

// Report describes the plan.
func (p *Plan) Report() Report {
	s := p.site
	r := Report{URL: "https://" + s.Domain, Image: s.Image, DNS: []string{s.Domain, "*." + s.Previews()}}
	for _, f := range p.files {
		r.Files = append(r.Files, Change{filepath.Join(s.Dir, f.name), f.action})
	}
	carrel, docker := "sudo carrel ", "sudo docker "
	if s.Dir != DefaultDir {
		carrel += "--config " + shellWord(filepath.Join(s.Dir, configFile)) + " "
	}
	if s.Socket != "/var/run/docker.sock" {
		docker += "--host " + shellWord("unix://"+s.Socket) + " "
	}
	r.Next = []string{
		carrel + "image build --if-stale",
		docker + "compose --project-directory " + shellWord(s.Dir) + " up -d --wait",
		carrel + "doctor",
	}
	if s.Issuer != "" {
		r.RedirectURI = r.URL + "/auth/callback"
	} else if s.ForwardAuth == "" {
		r.Next = append(r.Next, carrel+"token login --user NAME")
	}
	return r
}

// shellWord quotes a plainPath.
func shellWord(path string) string {
	if strings.Contains(path, " ") {
		return "'" + path + "'"
	}
	return path
}

func (r Report) String() string {
	var out strings.Builder
	for _, f := range r.Files {
		note := ""
		switch f.Action {
		case Kept:
			note = " (with your edits)"
		case Replaced:
			note = " (yours is now " + filepath.Base(f.Path) + ".old)"
		}
		fmt.Fprintf(&out, "%-9s  %s%s\n", f.Action, f.Path, note)
	}
	fmt.Fprintf(&out, "\nPoint %s at this machine, and open ports 80 and 443.\n", strings.Join(r.DNS, " and "))
	if r.RedirectURI != "" {
		fmt.Fprintf(&out, "Register the redirect URI %s with your provider.\n", r.RedirectURI)
	}
	fmt.Fprintf(&out, "Then, to serve %s:\n\n  %s", r.URL, strings.Join(r.Next, "\n  "))
	return out.String()
}
