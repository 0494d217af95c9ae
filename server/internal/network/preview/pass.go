package preview

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// ownCookies starts the name of each cookie of Carrel's, the login included.
	ownCookies = "__Host-carrel"
	cookieName = ownCookies + "-preview"
	// plainCookie is a copy for programs such as curl, which send no Secure
	// cookie to a name under .localhost.
	plainCookie = "carrel-preview"
	// passLifetime is the longest that one ticket gives access for.
	passLifetime = 24 * time.Hour
)

// pass is access to a preview. It is kept in the cookie alone, and so outlasts
// the server.
type pass struct {
	// via is the id of the login or API token that it ends with, if any.
	via     string
	expires time.Time
}

func (p *Proxy) keys() [][]byte { return p.Auth.Keys("preview") }

// seal binds a pass to one port of one sandbox.
func seal(key []byte, b *box, port int, ps pass) string {
	text := ps.via + "." + strconv.FormatInt(ps.expires.Unix(), 10)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(b.session.ID + "\x00" + b.container + "\x00" + strconv.Itoa(port) + "\x00" + text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (p *Proxy) unseal(b *box, port int, value string) (pass, bool) {
	via, rest, _ := strings.Cut(value, ".")
	digits, _, _ := strings.Cut(rest, ".")
	seconds, err := strconv.ParseInt(digits, 10, 64)
	ps := pass{via, time.Unix(seconds, 0)}
	sealedBy := func(key []byte) bool { return hmac.Equal([]byte(seal(key, b, port, ps)), []byte(value)) }
	return ps, err == nil && slices.ContainsFunc(p.keys(), sealedBy) && p.Now().Before(ps.expires)
}

// passOf finds a current pass among the request's cookies.
func (p *Proxy) passOf(v *visit, r *http.Request) (pass, bool) {
	cookies := r.CookiesNamed(cookieName)
	if v.isLocalProgram(r) {
		cookies = append(cookies, r.CookiesNamed(plainCookie)...)
	}
	for _, cookie := range cookies {
		if ps, ok := p.unseal(v.box, v.Port, cookie.Value); ok {
			return ps, true
		}
	}
	return pass{}, false
}

func (v *visit) isLocalProgram(r *http.Request) bool {
	return v.site.scheme == "http" && r.Header.Get("Sec-Fetch-Site") == ""
}

func (p *Proxy) setCookie(w http.ResponseWriter, r *http.Request, v *visit, ps pass) {
	cookie := &http.Cookie{
		Name: cookieName, Value: seal(p.keys()[0], v.box, v.Port, ps), MaxAge: int(ps.expires.Sub(p.Now()).Seconds()) + 1,
		Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}
	if v.site.domain != v.site.ideHost {
		// The IDE may be another site, whose frames get no other kind.
		cookie.SameSite, cookie.Partitioned = http.SameSiteNoneMode, true
	}
	http.SetCookie(w, cookie)
	if v.isLocalProgram(r) {
		http.SetCookie(w, &http.Cookie{Name: plainCookie, Value: cookie.Value, MaxAge: cookie.MaxAge, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
}
