package egress

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The limits of one sandbox.
const (
	maxConnections = 256
	// maxRefusing more are taken up, only to be told that there are too many.
	maxRefusing = 32
	// New connections beyond this pace wait.
	knockBurst, knocksPerSecond = 1000, 500
)

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// sandbox is one link's egress.
type sandbox struct {
	*Service
	who     identity.Caller
	link    *link.Link
	traffic *traffic
	open    atomic.Int32
	// worker is set for a worker's link, which no rule and no secret serves.
	worker *Worker
}

// Attach gives a sandbox egress for as long as its link lasts. It returns once the
// guest has its settings, and so before a program needs them.
func (s *Service) Attach(l *link.Link, who identity.Caller) error {
	if !l.Supports(link.CapNetwork) {
		return nil
	}
	return (&sandbox{Service: s, who: who, link: l, traffic: s.trafficOf(who.Session)}).attach()
}

func (b *sandbox) attach() error {
	s, l, who, sent := b.Service, b.link, b.who, b.settings()
	stream, err := guestclient.On(l).Open(l.Context(), sent, 0)
	if err != nil {
		return err
	}
	if _, err := guestclient.Await[*link.Done](stream); errors.Is(err, guestclient.ErrNoAnswer) {
		return errors.Join(err, stream.Close())
	} else if err != nil {
		s.Log.Warn("a sandbox could not set up all of its network", "session", who.Session, "error", err)
	}
	s.spawn(func() {
		ctx, cancel := context.WithCancel(s.ctx)
		var running sync.WaitGroup
		context.AfterFunc(ctx, func() { _ = stream.Close() })
		running.Go(func() { b.inform(ctx, stream, sent) })
		b.answerKnocks(ctx, stream, &running)
		cancel()
		running.Wait()
	})
	return nil
}

// settings holds nothing secret.
func (b *sandbox) settings() link.Network {
	if b.worker != nil {
		return link.Network{Roots: string(b.Roots), Routes: b.worker.routes}
	}
	settings := link.Network{Roots: string(b.Vault.Authority.PEM()) + string(b.Roots), Env: slices.Concat(b.Env, b.Chosen.Env()), NPMRC: b.npmrc()}
	route := func(subject string, denied bool) {
		if p, err := hostname.Parse(subject); err == nil {
			settings.Routes = append(settings.Routes, link.Route{Host: p.Host(), Port: uint16(cmp.Or(p.Port, 443)), Denied: denied})
		}
	}
	for _, rule := range b.Gate.Rules(b.who.Project.User) {
		if rule.Kind == protocol.AskHost && rule.Reaches(b.who) {
			route(rule.Subject, !rule.Allow)
		}
	}
	for _, bound := range b.Vault.For(b.who.Project) {
		route(bound.Host, false)
		// Git needs none, and other tools would send one where it is not replaced.
		if !bound.Git && variableName.MatchString(bound.Name) {
			settings.Env = append(settings.Env, bound.Name+"="+secret.Placeholder+bound.Name)
		}
	}
	return settings
}

// inform sends the settings again whenever they change.
func (b *sandbox) inform(ctx context.Context, stream *guestclient.Exchange, sent link.Network) {
	for ctx.Err() == nil {
		rules, secrets := b.Gate.Changed(), b.Vault.Changed()
		if now := b.settings(); !reflect.DeepEqual(now, sent) {
			sent, _ = now, stream.Send(now)
		}
		select {
		case <-rules:
		case <-secrets:
		case <-ctx.Done():
		}
	}
}

func (b *sandbox) answerKnocks(ctx context.Context, stream *guestclient.Exchange, running *sync.WaitGroup) {
	pace, slots := rate.NewLimiter(knocksPerSecond, knockBurst), make(chan struct{}, maxConnections+maxRefusing)
	for pace.Wait(ctx) == nil {
		knock, err := guestclient.Await[*link.ConnectRequest](stream)
		if err != nil {
			if !errors.Is(err, guestclient.ErrNoAnswer) {
				b.Receipts.Coalesce(b.who.Receipt("link", audit.Deny, "the guest broke the protocol"))
			}
			return
		}
		if knock.PortInUse {
			b.noteTaken(knock)
			continue
		}
		select {
		case slots <- struct{}{}:
		case <-stream.Context().Done():
			return
		}
		running.Go(func() {
			b.carry(ctx, knock)
			<-slots
		})
	}
}

// noteTaken gives the user the reason why a port of a host cannot be reached.
func (b *sandbox) noteTaken(knock *link.ConnectRequest) {
	host, err := hostname.Canonical(knock.Host)
	if err != nil {
		return
	}
	f, end := b.traffic.begin(host, knock.Port, b.Now())
	defer end()
	b.traffic.update(func() {
		f.Verdict, f.Reason = protocol.VerdictFailed, "a server in the sandbox has this port on every address, and would answer in the host's place: bind it to 127.0.0.1"
	})
}
