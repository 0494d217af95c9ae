package api

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/identity/login"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// CallbackPath is where an OIDC provider sends the browser back.
const CallbackPath = "/auth/callback"

// attemptLifetime is how long a user has to sign in at the provider.
const attemptLifetime = 15 * time.Minute

// Login says how a browser signs in, beside by a link.
type Login struct {
	// At most one of OIDC and Header is set.
	OIDC     *login.OIDC
	Header   string
	Proxies  login.Proxies
	Lifetime time.Duration
}

func (s *Server) providerRoutes() []route {
	return []route{
		{"GET /api/login", anyone, s.loginMethod},
		{"GET /auth/start", anyone, s.redirecting(s.startLogin)},
		{"GET " + CallbackPath, anyone, s.redirecting(s.finishLogin)},
	}
}

type vouchedKey struct{}

// believeProxy returns the request as its client sent it, if a trusted proxy passed
// it on. The identity header goes no further, whoever sent it.
func (s *Server) believeProxy(r *http.Request) *http.Request {
	names := r.Header.Values(s.Login.Header)
	r.Header.Del(s.Login.Header)
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil || !s.Login.Proxies.Trusts(peer.Addr()) {
		return r
	}
	r = r.WithContext(context.WithValue(r.Context(), vouchedKey{}, names))
	r.RemoteAddr = netip.AddrPortFrom(s.Login.Proxies.Client(peer.Addr(), r.Header.Values("X-Forwarded-For")), 0).String()
	return r
}

// byProxy ends the name of a login that the proxy vouched for.
const byProxy = ", by the proxy"

// superseded reports whether the proxy vouched for a login, and now names someone else
// at the same browser.
func superseded(r *http.Request, credential store.Credential) bool {
	names, _ := r.Context().Value(vouchedKey{}).([]string)
	return credential.Kind == string(auth.Login) && strings.HasSuffix(credential.Name, byProxy) &&
		slices.ContainsFunc(names, func(name string) bool { return login.Canonical(name) != credential.User })
}

func (s *Server) loginMethod(*call) (any, error) {
	switch {
	case s.Login.OIDC != nil:
		return protocol.LoginMethod{Method: protocol.LoginByOIDC}, nil
	case s.Login.Header != "":
		return protocol.LoginMethod{Method: protocol.LoginByProxy}, nil
	}
	return protocol.LoginMethod{Method: protocol.LoginByLink}, nil
}

// redirecting adapts a step of a login, which returns the address to go on to.
func (s *Server) redirecting(step func(*call) (string, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		next, err := "", s.limits.failedLogins.Check(c.network(), s.Now())
		if err == nil {
			next, err = step(c)
		}
		if err != nil && s.safeError(c, err).Code == protocol.CodeRateLimited {
			next = failurePage(protocol.LoginLimited)
		} else if err != nil {
			next = failurePage(protocol.LoginFailed)
		}
		c.w.Header().Set("Location", next)
		c.w.WriteHeader(http.StatusSeeOther)
		return written{}, nil
	}
}

func failurePage(why protocol.LoginFailure) string { return "/login?error=" + string(why) }

// turnAway counts a failed login, and returns the page that explains it.
func (s *Server) turnAway(c *call, why protocol.LoginFailure, reason, name string) (string, error) {
	_ = s.limits.failedLogins.Take(c.network(), s.Now())
	receipt := c.receipt("login", audit.Deny, reason)
	if auth.ValidName(name) {
		receipt.Detail["name"] = name
	}
	s.Receipts.Coalesce(receipt)
	return failurePage(why), nil
}

var ownPage = regexp.MustCompile(`^/(activity|s/[A-Za-z0-9_-]{1,128})$`)

// landing keeps a login from leading anywhere but to a page of the IDE.
func landing(path string) string {
	if ownPage.MatchString(path) {
		return path
	}
	return "/"
}

func (s *Server) startLogin(c *call) (string, error) {
	query := c.r.URL.Query()
	next := landing(query.Get("next"))
	if s.Login.Header != "" {
		names, trusted := c.r.Context().Value(vouchedKey{}).([]string)
		if !trusted {
			return s.turnAway(c, protocol.LoginNoIdentity, "the request did not come from a trusted proxy", "")
		} else if len(names) != 1 || names[0] == "" || strings.Contains(names[0], ",") {
			return s.turnAway(c, protocol.LoginNoIdentity, "the proxy did not name one user", "")
		}
		return s.welcome(c, login.Canonical(names[0]), "the proxy vouched for the user", next)
	} else if s.Login.OIDC == nil {
		return "/login", nil
	}
	attempt := login.NewAttempt()
	page, err := s.Login.OIDC.Start(c.r.Context(), attempt, query.Has("again"))
	if err == nil {
		s.setAttempt(c, string(attempt)+next, int(attemptLifetime.Seconds()))
	}
	return page, err
}

// setAttempt is Lax, since the provider is another site and must be able to send the browser back.
func (s *Server) setAttempt(c *call, value string, maxAge int) {
	http.SetCookie(c.w, &http.Cookie{
		Name: s.attemptCookie(), Value: value, MaxAge: maxAge, Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

func (s *Server) attemptCookie() string { return s.cookieName() + "-attempt" }

func (s *Server) finishLogin(c *call) (string, error) {
	var secret, next string
	if cookie, err := c.r.Cookie(s.attemptCookie()); err == nil {
		secret, next, _ = strings.Cut(cookie.Value, "/")
	}
	attempt := login.Attempt(secret)
	query, _ := url.ParseQuery(c.r.URL.RawQuery)
	if s.Login.OIDC == nil || !attempt.Began(query.Get("state")) {
		return s.turnAway(c, protocol.LoginExpired, "an answer to no login of this browser's", "")
	}
	s.setAttempt(c, "", -1)
	if query.Has("error") {
		s.Log.Warn("the OIDC provider refused a login", "error", clip(query.Get("error"), 64), "description", clip(query.Get("error_description"), 256))
		return s.turnAway(c, protocol.LoginRefused, "the provider refused", "")
	}
	name, err := s.Login.OIDC.Finish(c.r.Context(), attempt, query.Get("code"))
	if errors.Is(err, login.ErrUnverified) {
		return s.turnAway(c, protocol.LoginUnverified, err.Error(), "")
	} else if err != nil {
		s.Log.Warn("an OIDC login failed", "error", err)
		return s.turnAway(c, protocol.LoginFailed, "the provider's answer did not pass", "")
	}
	return s.welcome(c, name, "the OIDC provider vouched for the user", landing("/"+next))
}

func clip(text string, most int) string { return text[:min(len(text), most)] }

// welcome logs in a user whom someone else has vouched for. Nobody can vouch for
// LocalUser, who is the operator.
func (s *Server) welcome(c *call, name, reason, next string) (string, error) {
	if !auth.ValidName(name) || name == LocalUser || !s.Auth.Admits(name) {
		return s.turnAway(c, protocol.LoginNotListed, "the user is not in login.users", name)
	}
	c.user = name
	credential := store.Credential{Name: "from " + c.address()}
	if s.Login.Header != "" {
		credential.Name += byProxy
	}
	return next, s.logIn(c, reason, credential)
}
