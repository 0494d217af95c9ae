package preview

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// EnterPath is where a ticket becomes a cookie.
	EnterPath = OwnPath + "enter"

	ticketLifetime = 2 * time.Minute
	// maxTickets bounds a session's unused tickets.
	maxTickets = 1000
	// maxDetours bounds the other ports that one link lets a browser into.
	// Each is a redirect, of which browsers follow 20.
	maxDetours = 8
)

// Request asks for a link to a preview.
type Request struct {
	Session *session.Session
	Port    int
	// Path is the page to open.
	Path string
	// Listening are the session's ports, which the page may call.
	Listening []int
	// Host is the one that the caller reached the server by.
	Host string
	// Via is the id of the stored credential behind the request, or else the user's
	// epoch. Until is the end of the caller's credential, if they have one.
	Via   string
	Until time.Time
}

type ticket struct {
	pass    pass
	port    int
	expires time.Time
	// detours are the ports that a browser has yet to get a cookie for, on
	// its way to the page at the address then.
	detours []int
	then    string
}

// Link returns a single-use link to a port of a running session.
func (p *Proxy) Link(ctx context.Context, req Request) (protocol.PreviewLink, error) {
	var none protocol.PreviewLink
	s, path := p.site.seenFrom(req.Host), cmp.Or(req.Path, "/")
	if err := p.Rules.Check("localhost", req.Port); err != nil {
		return none, err
	} else if s.domain == "" {
		return none, errNoDomain
	} else if path[0] != '/' {
		return none, protocol.Errorf(protocol.CodeInvalid, `the path %.64q does not start with "/"`, path)
	}
	if _, err := req.Session.Guest().Link(ctx, link.CapDial); err != nil {
		return none, err
	}
	b := p.boxOf(req.Session)
	if b == nil {
		return none, protocol.Errorf(protocol.CodeNotRunning, "the session is stopped: start it first")
	}
	now, origin := p.Now(), s.origin(req.Session.ID, req.Port)
	t := ticket{pass: pass{req.Via, now.Add(passLifetime)}, port: req.Port, expires: now.Add(ticketLifetime), then: origin + path}
	if !req.Until.IsZero() && req.Until.Before(t.pass.expires) {
		t.pass.expires = req.Until
	}
	for _, port := range req.Listening {
		if port != req.Port && len(t.detours) < maxDetours && p.Rules.Check("localhost", port) == nil {
			t.detours = append(t.detours, port)
		}
	}
	url, err := b.issue(s, t, now)
	return protocol.PreviewLink{URL: url, ExpiresAt: t.expires.UTC().Truncate(time.Second), Origin: origin, IDE: s.ide()}, err
}

// issue keeps a ticket, and returns the address that redeems it.
func (b *box) issue(s site, t ticket, now time.Time) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.tickets, func(_ string, old ticket) bool { return !now.Before(old.expires) })
	if len(b.tickets) >= maxTickets {
		return "", protocol.Errorf(protocol.CodeLimit, "the session has %d unused preview links, which is the limit: they expire within %v", maxTickets, ticketLifetime)
	}
	secret := strings.ToLower(rand.Text())
	b.tickets[secret] = t
	return s.origin(b.session.ID, t.port) + EnterPath + "?ticket=" + secret, nil
}

func (b *box) redeem(secret string, port int, now time.Time) (ticket, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, ok := b.tickets[secret]
	delete(b.tickets, secret)
	return t, ok && t.port == port && now.Before(t.expires) && now.Before(t.pass.expires)
}

// enter turns a ticket into a cookie, and sends the browser on.
func (p *Proxy) enter(w http.ResponseWriter, r *http.Request, v *visit) *refusal {
	if r.Method != http.MethodGet || v.box == nil {
		return badTicket
	}
	t, ok := v.box.redeem(r.URL.Query().Get("ticket"), v.Port, p.Now())
	if !ok {
		return badTicket
	}
	if _, err := v.box.access(p.Auth, t.pass.via); err != nil {
		return badTicket
	}
	v.box.notePort(v.Port)
	p.setCookie(w, r, v, t.pass)
	w.Header().Set("Cache-Control", "no-store")
	mode, next := r.Header.Get("Sec-Fetch-Mode"), t.then
	if mode == "no-cors" {
		// The IDE wants the cookie, and no page.
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	if mode == "navigate" && len(t.detours) > 0 {
		t.port, t.detours = t.detours[0], slices.Clone(t.detours[1:])
		if detour, err := v.box.issue(v.site, t, p.Now()); err == nil {
			next = detour
		}
	}
	if next == t.then && mode == "navigate" && !v.mayAsk(r) {
		// A redirect would keep the sender, who would then be refused.
		page{Status: http.StatusOK, Title: "Opening the preview", Refresh: "0; url=" + next}.write(w, r)
		return nil
	}
	w.Header().Set("Location", next)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}
