package egress

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/network/packages"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// discoveryTimeout is how long an image's package managers have to name their registries.
const discoveryTimeout = 20 * time.Second

// presets holds the presets that have a fixed list of hosts. The github preset leaves out GitHub's API.
var presets = map[string]struct{ hosts, env []string }{
	"github": {
		hosts: []string{"github.com", "github.com:22", "ssh.github.com:443", "codeload.github.com:443", "*.githubusercontent.com:443"},
	},
	"anthropic": {
		hosts: []string{"api.anthropic.com:443", "claude.ai:443", "console.anthropic.com:443", "platform.claude.com:443"},
		// Otherwise Claude Code's telemetry would raise approval prompts.
		env: []string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"},
	},
}

// Store saves the registries of an image, because only a new sandbox can be trusted to report them.
type Store interface {
	ImageRegistries(ctx context.Context) (store.ImageRegistries, error)
	SaveImageRegistries(ctx context.Context, found store.ImageRegistries) error
}

func allowRules(hosts []string, extra string) (rules []store.Rule) {
	for _, host := range hosts {
		rules = append(rules, store.Rule{Kind: protocol.AskHost, Subject: host, Allow: true, Extra: extra})
	}
	return rules
}

func (s *Service) startPresets(ctx context.Context) error {
	for _, name := range s.Presets {
		s.Gate.SetRules("preset "+name, allowRules(presets[name].hosts, ""))
		s.Env = append(s.Env, presets[name].env...)
	}
	if !slices.Contains(s.Presets, "packages") {
		return nil
	}
	known, err := s.Store.ImageRegistries(ctx)
	var found imageRegistries
	if err == nil && json.Unmarshal([]byte(known.JSON), &found) == nil {
		s.image = known.Image
	} else if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	s.allowRegistries(found)
	return nil
}

// imageRegistries holds the settings that an image's package managers reported.
type imageRegistries struct {
	Effective packages.Settings `json:"inForce"`
	Chosen    packages.Settings `json:"chosen"`
}

// allowRegistries sets the rules of the packages preset. A configured mirror may have a private address, because
// the operator chose either the mirror or the image that names it. A package manager's default registry may not.
func (s *Service) allowRegistries(image imageRegistries) {
	s.registries.Store(&image)
	onHost, _ := s.Chosen.Hosts()
	inImage, _ := image.Chosen.Hosts()
	effective, _ := image.Effective.Hosts()
	var rules []store.Rule
	for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(onHost, inImage, effective)))) {
		extra := Private
		if slices.Contains(effective, host) && !slices.Contains(inImage, host) {
			extra = ""
		}
		rules = append(rules, allowRules([]string{host}, extra)...)
	}
	s.Gate.SetRules("preset packages", rules)
}

// npmrc returns the file that replaces the image's global npmrc, so it starts with the image's own registries.
func (s *Service) npmrc() string {
	if image := s.registries.Load(); image != nil && len(s.Chosen.NPM) > 0 {
		return image.Chosen.NPMRC() + s.Chosen.NPMRC()
	}
	return s.Chosen.NPMRC()
}

// DiscoverRegistries asks the package managers in a new sandbox for their registries, unless those of its image
// are already known. It must be called before any of the user's code has run in the sandbox.
func (s *Service) DiscoverRegistries(ctx context.Context, l *link.Link, image func() (string, error)) error {
	if !slices.Contains(s.Presets, "packages") || !l.Supports(link.CapNetwork) {
		return nil
	}
	id, err := image()
	s.imageMu.Lock()
	defer s.imageMu.Unlock()
	if err != nil || id == s.image {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	var unanswered atomic.Bool
	run := func(ctx context.Context, argv ...string) string {
		text, answered := runImageTool(ctx, l, argv)
		unanswered.CompareAndSwap(false, !answered)
		return text
	}
	found := imageRegistries{packages.Effective(asking, run), packages.Chosen(asking, run)}
	if unanswered.Load() {
		s.Log.Warn("the image's tools did not all say which registries they use; the next sandbox is asked again")
		// A complete answer from an earlier image is a better guess than this partial answer.
		if s.image == "" {
			s.allowRegistries(found)
		}
		return nil
	}
	s.allowRegistries(found)
	data, err := json.Marshal(found)
	if err != nil {
		return err
	}
	s.image = id
	return s.Store.SaveImageRegistries(ctx, store.ImageRegistries{Image: id, JSON: string(data)})
}

// runImageTool runs a command in the sandbox. A command that is missing or fails still counts as answered.
func runImageTool(ctx context.Context, l *link.Link, argv []string) (text string, answered bool) {
	out, err := guestclient.Call(ctx, guestclient.On(l), link.RunImageTool{Argv: argv}, discoveryTimeout)
	return out.Text, !errors.Is(err, guestclient.ErrNoAnswer) && !errors.Is(err, guestclient.ErrProtocol)
}
