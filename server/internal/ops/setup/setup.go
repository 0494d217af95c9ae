// Package setup writes a production deployment: the secrets and settings of
// the server and of Traefik, and the Compose file that runs them.
package setup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-dev/carrel"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// Request is one run of the command.
type Request struct {
	// Dir is the settings folder.
	Dir string
	// Options apply only where Given reports their flag. The other options are remembered from the last run.
	Options Options
	Given   func(flag string) bool
	// Force replaces edited files that must change.
	Force bool
}

// Plan is a deployment that has been checked, and not yet written.
type Plan struct {
	site  site
	files []*file
}

// Prepare checks a request and decides what to write. It changes nothing.
func Prepare(req Request, host Host) (*Plan, error) {
	if err := checkFolder("dir", &req.Dir); err != nil {
		return nil, err
	}
	last, err := readRecord(req.Dir)
	if err != nil {
		return nil, err
	}
	s := site{Options: last.Options, Host: host, Dir: req.Dir}
	if err := s.overlay(req.Options, req.Given); err != nil {
		return nil, err
	}
	if err := s.check(req.Given); err != nil {
		return nil, err
	}
	if err := s.checkPaths(last); err != nil {
		return nil, err
	}
	p := &Plan{site: s}
	if err := p.addSecrets(req.Given); err != nil {
		return nil, err
	}
	if err := p.addSettings(last.Made); err != nil {
		return nil, err
	}
	var edited []string
	for _, f := range p.Report().Files {
		if f.Action == Replaced {
			edited = append(edited, f.Path)
		}
	}
	if len(edited) > 0 && !req.Force {
		return nil, fmt.Errorf("nothing was written, because these must change and have edits that are not setup's:\n\t%s\n"+
			"With --force it replaces each, and leaves yours beside it as NAME.old, to copy your edits from", strings.Join(edited, "\n\t"))
	}
	return p, nil
}

func (s site) checkPaths(last record) error {
	state, _ := os.ReadDir(filepath.Join(last.Options.DataDir, spec.StateFolder))
	served := last.Made != nil && len(state) > 0
	switch {
	case strings.HasPrefix(s.Dir+"/", s.DataDir+"/") || strings.HasPrefix(s.DataDir, s.Dir+"/"):
		return errors.New("--dir and --data-dir must not hold one another: " +
			"the server can read all of --dir, and must not be able to read projects")
	case !plainPath.MatchString(s.Socket):
		return fmt.Errorf("the path of the engine's socket, %q, has a character that Compose would misread", s.Socket)
	case served && (s.UID != last.Options.UID || s.DataDir != last.Options.DataDir):
		return fmt.Errorf("--uid and --data-dir cannot change once the server has run: its records are in %s, and belong to %d",
			last.Options.DataDir, last.Options.UID)
	}
	for _, f := range s.folders() {
		// The owner of such a folder has files in it, which a new owner could not open.
		if info, err := os.Lstat(f.path); err == nil && f.uid != 0 && last.Made == nil && ownerOf(info) != f.uid {
			return fmt.Errorf(`%s belongs to uid %d: stop what uses it and run "chown -R %d:%[3]d" on it, or choose another --data-dir`,
				f.path, ownerOf(info), f.uid)
		}
	}
	return cmp.Or(
		checkAncestors(s.Dir), checkAncestors(s.DataDir),
		checkOurs(s.Dir, recordFile, jwtFile, configFile), checkOurs(s.DataDir, spec.LinksFolder, spec.StateFolder))
}

func (p *Plan) addSecrets(given func(string) bool) error {
	s := p.site
	copies, err := s.secrets(given)
	if err != nil {
		return err
	}
	key, err := s.signingKey()
	if err != nil {
		return err
	}
	if err := auth.CheckSecret(trim(key.content)); err != nil {
		return fmt.Errorf("%s: %w: remove the file, and setup makes a new one", filepath.Join(s.Dir, jwtFile), err)
	}
	p.files = append([]*file{key}, copies...)
	if _, err := os.Lstat(filepath.Join(s.Dir, acmeEnvFile)); err != nil && s.ACMEDNS == "" {
		// Compose needs the file even so.
		p.files = append(p.files, &file{name: acmeEnvFile, access: forRoot})
	}
	for _, f := range p.files {
		if err := f.compare(s.Dir); err != nil {
			return err
		}
	}
	return nil
}

// addSettings adds the files that an operator may edit, and last the record of them.
func (p *Plan) addSettings(before map[string]string) error {
	s := p.site
	next := record{Options: s.Options, Made: map[string]string{}}
	for _, f := range []*file{
		{name: configFile, access: s.forServer()},
		{name: staticFile, access: s.forTraefik()},
		{name: routesFile, access: s.forTraefik()},
		{name: composeFile, access: access{mode: 0o644}},
		{name: envFile, access: forRoot},
	} {
		var err error
		switch f.name {
		case composeFile:
			f.content = carrel.Compose
		case envFile:
			f.content = s.variables(p.files)
		default:
			f.content, err = s.render(f.name)
		}
		if err := errors.Join(err, f.compare(s.Dir)); err != nil {
			return err
		}
		next.Made[f.name] = digest(f.content)
		f.respectEdits(before[f.name])
		if f.name == configFile {
			if err := s.checkSettings(f.content); err != nil {
				return err
			}
		}
		p.files = append(p.files, f)
	}
	content, err := json.MarshalIndent(next, "", "  ")
	f := &file{name: recordFile, content: append(content, '\n'), access: forRoot}
	p.files = append(p.files, f)
	return errors.Join(err, f.compare(s.Dir))
}

// Write carries out the plan. It needs root. If it is cut short, the same
// command finishes the work.
func (p *Plan) Write() error { return p.write(disk{chown: os.Chown}) }

func (p *Plan) write(d disk) error {
	for _, f := range p.site.folders() {
		if err := d.makeFolder(f); err != nil {
			return err
		}
	}
	for _, f := range p.files {
		if err := d.apply(p.site.Dir, f); err != nil {
			return err
		}
	}
	return nil
}
