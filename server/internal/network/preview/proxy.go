package preview

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/session"
)

// Settings are the operator's.
type Settings struct {
	// Domain has the previews' hosts under it. It defaults to the IDE's host.
	Domain string
	// Confine adds a policy that keeps pages from loading from the network.
	Confine bool
}

// Options are a Proxy's settings and collaborators.
type Options struct {
	Settings
	Rules Rules
	// IDE is the IDE's origin, whose scheme and port previews share.
	IDE *url.URL
	// Instrument may be nil.
	Instrument Instrument
	Auth       *auth.Authority
	Sessions   *session.Supervisor
	Now        func() time.Time
}

// Proxy answers for the previews' hosts.
type Proxy struct {
	Options
	site    site
	reverse *httputil.ReverseProxy

	ctx      context.Context // Ends at Close, and every box with it.
	cancel   context.CancelFunc
	watching sync.WaitGroup

	mu    sync.Mutex
	boxes map[string]*box // By container.
}

// New returns a Proxy.
func New(opts Options) *Proxy {
	p := &Proxy{Options: opts, site: newSite(opts.IDE, opts.Domain), boxes: map[string]*box{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.reverse = &httputil.ReverseProxy{
		Rewrite: p.present, Transport: toApp{}, ModifyResponse: p.rewrite, BufferPool: &buffers{},
		// For a slow body of a known length. Others are flushed at once.
		FlushInterval: 50 * time.Millisecond,
		// What goes wrong here is the app's doing, and it must not fill the log.
		ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			visitOf(r).body.closeIfUnread(w.Header())
			troublePage(r, visitOf(r).Port, err).write(w, r)
		},
	}
	return p
}

// Close ends every open stream.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.watching.Wait()
}

// Source matches every preview in the Content-Security-Policy of the IDE's
// page at host. It is empty if there can be no previews.
func (p *Proxy) Source(host string) string {
	if p.site.domain == "" {
		return ""
	}
	return p.site.seenFrom(host).anyOrigin()
}

// visit is one request to a preview's host.
type visit struct {
	Target
	site       site
	sameOrigin bool
	// box is nil unless the session is running.
	box *box
	// ctx is set once the request is admitted, and ends with its access.
	ctx context.Context
	// body is nil for a request that has none.
	body *upload
}

type visitKey struct{}

func visitOf(r *http.Request) *visit {
	v, _ := r.Context().Value(visitKey{}).(*visit)
	return v
}

// Serve answers r if its Host is a preview's, and else reports false.
// onRefusal is told of each refusal, and fails if the caller has had too many.
func (p *Proxy) Serve(w http.ResponseWriter, r *http.Request, onRefusal func(r *http.Request, reason string) error) bool {
	s := p.site.seenFrom(r.Host)
	id, port, ok := s.parseHost(r.Host)
	if !ok {
		return false
	}
	v := &visit{
		Target: Target{Session: id, Port: port, Origin: s.origin(id, port), IDE: s.ide()},
		site:   s, sameOrigin: r.Header.Get("Sec-Fetch-Site") == "same-origin",
	}
	// Find also knows aliases, which callers choose.
	if found := p.Sessions.Find(id); found != nil && found.ID == id {
		v.box = p.boxOf(found)
	}
	if refused := p.admit(w, r, v); refused != nil {
		pg := refused.page
		if onRefusal(r, refused.reason) != nil {
			pg = tooMany
		}
		pg.write(w, r)
	}
	return true
}

// admit answers the request, or returns why not.
func (p *Proxy) admit(w http.ResponseWriter, r *http.Request, v *visit) *refusal {
	if err := p.Rules.Check("localhost", v.Port); err != nil {
		return &refusal{page{Status: http.StatusForbidden, Title: "This port cannot be previewed", Text: "The reason: " + err.Error() + "."}, "a host or port outside the rules"}
	}
	switch {
	case r.Method == http.MethodConnect:
		return notHTTP
	case r.URL.Path == EnterPath:
		return p.enter(w, r, v)
	case !v.mayAsk(r):
		return foreignPage
	case v.answerPreflight(w, r):
		return nil
	case v.box == nil:
		return noPass
	}
	ps, ok := p.passOf(v, r)
	if !ok {
		return noPass
	}
	access, err := v.box.access(p.Auth, ps.via)
	if err != nil {
		return noPass
	}
	if isRiskyWorker(r, p.Confine) {
		return riskyWorker
	}
	defer v.box.inFlight.Add(-1)
	if v.box.inFlight.Add(1) > maxInFlight || !v.box.requests.AllowN(p.Now(), 1) {
		return &refusal{tooMany, "too many requests"}
	}
	access, cancel := context.WithTimeout(access, ps.expires.Sub(p.Now()))
	defer cancel()
	p.forward(access, w, r, v)
	return nil
}

// forward serves an admitted request for as long as access lasts.
func (p *Proxy) forward(access context.Context, w http.ResponseWriter, r *http.Request, v *visit) {
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), visitKey{}, v))
	defer cancel()
	v.ctx, r = ctx, r.WithContext(ctx)
	control, own := http.NewResponseController(w), strings.HasPrefix(r.URL.Path, OwnPath)
	if r.ContentLength != 0 && !own {
		_ = control.SetReadDeadline(time.Time{})
		_ = control.EnableFullDuplex()
		v.body = &upload{ReadCloser: r.Body}
		r.Body = v.body
	}
	cut := make(chan struct{})
	keep := context.AfterFunc(access, func() {
		defer close(cut)
		// The deadlines reach a copy that waits on a stalled browser.
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now())
		cancel()
	})
	defer func() {
		if !keep() {
			<-cut
		}
	}()
	if r.Header.Get("Sec-Fetch-User") != "" {
		// A person's click is activity. A page that polls is not.
		v.box.session.Touch()
	}
	if !own {
		w.Header()["Content-Type"] = nil // Or Go would guess one.
		gathered(w, r, p.reverse)
		return
	}
	// A page could otherwise frame such a reply, and act from inside it.
	w.Header().Set("Content-Security-Policy", "default-src 'none'; sandbox")
	if p.Instrument == nil || !p.Instrument.ServeOwn(w, r, v.Target) {
		noSuchPage.write(w, r)
	}
}

// toApp answers with a page of the proxy's where the app does not.
type toApp struct{}

func (toApp) RoundTrip(r *http.Request) (*http.Response, error) {
	v := visitOf(r)
	// The visit's own context has no hook to pass on 1xx replies, whose headers would not be rewritten.
	resp, err := v.box.transport.RoundTrip(r.WithContext(v.ctx))
	if err != nil && v.ctx.Err() == nil {
		return troublePage(r, v.Port, err).response(r), nil
	}
	return resp, err
}

const bufferSize = 32 << 10

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
