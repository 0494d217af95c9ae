package egress

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// helloTimeout is how long a program has to say what it wants.
	helloTimeout = time.Minute
	// quietTime is the silence after which, on a port that is not the web's, the
	// host is expected to speak first.
	quietTime = 200 * time.Millisecond
)

// connection is one that a program has made.
type connection struct {
	*sandbox
	// ctx ends with the connection, and end ends both.
	ctx    context.Context
	end    context.CancelFunc
	stream *guestclient.Exchange
	pipe   *link.Pipe
	in     *inbound

	host    string
	port    uint16
	request approval.Request
	flow    *flow
	speech  speech
	grant   *approval.Grant
	// lease is the one that a worker had when the connection was made.
	lease *lease
	// spare is a connection to the host that has yet to be used.
	spare atomic.Pointer[outbound]
}

// subject is a host and port as the gate is asked for them.
func subject(host string, port uint16) string { return host + ":" + strconv.Itoa(int(port)) }

func (b *sandbox) carry(ctx context.Context, knock *link.ConnectRequest) {
	stream, err := guestclient.On(b.link).Open(ctx, link.AcceptConnection{ID: knock.ID}, 0)
	if err != nil {
		return
	}
	c := &connection{sandbox: b, stream: stream, pipe: stream.Pipe(), port: knock.Port}
	c.in = &inbound{Conn: c.pipe}
	c.ctx, c.end = context.WithCancel(ctx)
	defer c.end()
	context.AfterFunc(c.ctx, func() { _ = stream.Close() })

	var refused *refusal
	if c.host, err = hostname.Canonical(knock.Host); err != nil {
		c.host, refused = "(not a host name)", denied("a host is named by letters, digits and hyphens, and never by its address")
	}
	defer b.open.Add(-1)
	if b.open.Add(1) > maxConnections {
		refused = denied("the sandbox has " + strconv.Itoa(maxConnections) + " connections open, which is the limit")
	}
	c.request = approval.Request{Caller: b.who, Kind: protocol.AskHost, Subject: subject(c.host, c.port)}
	if b.worker != nil {
		c.lease = b.worker.lease.Load()
		c.request.Caller = c.lease.who
	}
	var closed func()
	c.flow, closed = b.traffic.begin(c.host, c.port, b.Now())
	defer closed()
	if refused != nil {
		c.listen(refuseTimeout)
	} else {
		refused = c.serve()
	}
	if refused != nil {
		c.record(refused)
		c.explain(refused)
	}
	c.finish()
}

// listen waits for the program's first bytes, and reports whether it is silent.
func (c *connection) listen(timeout time.Duration) (serverName string, silent bool) {
	defer c.in.SetReadDeadline(time.Time{})
	if len(c.in.ahead) == 0 {
		_ = c.in.SetReadDeadline(time.Now().Add(timeout))
		if err := c.in.more(); err != nil {
			return "", errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
	// Another protocol may send a word, and wait for the answer.
	if timeout = max(timeout, refuseTimeout); !c.web() && c.in.ahead[0] != tlsHandshake {
		timeout = quietTime
	}
	_ = c.in.SetReadDeadline(time.Now().Add(timeout))
	c.speech, serverName = c.in.sniff()
	return serverName, false
}

func (c *connection) web() bool { return c.port == 80 || c.port == 443 }

// serve returns a refusal only while the program has been sent nothing.
func (c *connection) serve() *refusal {
	web, timeout := c.web(), quietTime
	if web {
		timeout = helloTimeout
	}
	serverName, silent := c.listen(timeout)
	if silent && !web {
		if spoke, refused := c.letHostSpeak(); spoke || refused != nil {
			return refused
		}
		serverName, _ = c.listen(helloTimeout)
	}
	if len(c.in.ahead) == 0 {
		return nil
	}
	if refused := c.check(serverName); refused != nil {
		return refused
	} else if refused := c.connect(); refused != nil {
		return refused
	}
	switch {
	case c.speech == speaksHTTP:
		c.serveHTTP(c.in, false)
	case c.speech == speaksTLS && len(c.secrets()) > 0:
		if conn, err := c.endTLS(c.host); err == nil {
			c.serveHTTP(conn, true)
		} else {
			c.record(failed("the program does not accept Carrel's certificate, which a host with a secret needs"))
		}
	default:
		c.splice(c.spare.Swap(nil))
	}
	return nil
}

// check holds the first bytes to the name that the program looked up. Many sites
// share an address, and the name that they are sent picks among them.
func (c *connection) check(serverName string) *refusal {
	named, _ := hostname.Canonical(serverName)
	switch {
	case c.speech == speaksTLS && named != c.host && (serverName != "" || c.web()):
		return denied("the TLS server name is missing, or is not the name that was looked up")
	case c.speech == unknown && (c.web() || c.in.ahead[0] == tlsHandshake):
		return denied("what was sent is not a TLS handshake or an HTTP/1 request")
	case c.speech == speaksSSH && c.port == 80:
		return denied("port 80 does not carry SSH")
	}
	return nil
}

// connect asks the gate, and then makes the spare connection. It does so only once.
func (c *connection) connect() *refusal {
	if c.grant != nil {
		return nil
	}
	seek := c.seekGrant
	if c.worker != nil {
		seek = c.leased
	}
	grant, refused := seek()
	if refused != nil {
		return refused
	}
	c.grant = grant
	c.note(protocol.VerdictAllow, grant.Reason)
	out, refused := c.dial()
	c.spare.Store(out)
	return refused
}

func (c *connection) seekGrant() (*approval.Grant, *refusal) {
	waiting, giveUp := context.WithCancel(c.ctx)
	defer giveUp()
	if c.Gate.Judge(c.request).Verdict == protocol.VerdictAsk {
		c.note(protocol.VerdictAsk, "waiting for the user")
		// Or an answer of "once" could be spent on a program that has gone.
		defer c.in.watch(giveUp)()
	}
	return c.ask(waiting, c.request)
}

// ask ends the connection if what it grants is revoked.
func (c *connection) ask(waiting context.Context, request approval.Request) (*approval.Grant, *refusal) {
	grant, err := c.Gate.Ask(c.ctx, waiting, request)
	if refused, ok := errors.AsType[*approval.Refusal](err); ok {
		return nil, &refusal{verdict: refused.Verdict, reason: refused.Reason, advice: refused.Advice(), recorded: true}
	}
	context.AfterFunc(grant.Context, func() {
		if cause := context.Cause(grant.Context); errors.Is(cause, approval.ErrRevoked) {
			c.note(protocol.VerdictDeny, cause.Error())
		}
		c.end()
	})
	return grant, nil
}

// letHostSpeak connects, and waits for either side. A host that speaks first, as
// in SMTP or MySQL, is no web server: all that follows is passed on.
func (c *connection) letHostSpeak() (spoke bool, _ *refusal) {
	if refused := c.connect(); refused != nil {
		c.listen(0)
		return false, refused
	} else if len(c.in.ahead) > 0 {
		return false, nil
	}
	out, greeting := c.spare.Load(), make([]byte, 4<<10)
	var reading sync.WaitGroup
	reading.Go(func() {
		n, _ := out.Read(greeting)
		greeting = greeting[:n]
		_ = c.in.SetReadDeadline(time.Now())
	})
	err := c.in.more()
	if errors.Is(err, io.EOF) {
		out.finishSending()
	} else {
		_ = out.SetReadDeadline(time.Now())
	}
	reading.Wait()
	_, _ = c.in.SetReadDeadline(time.Time{}), out.SetReadDeadline(time.Time{})
	if len(greeting) == 0 {
		return len(c.in.ahead) == 0, nil
	}
	if _, err := c.in.Write(greeting); err == nil {
		c.splice(c.spare.Swap(nil))
	}
	return true, nil
}

// secrets lists those that are bound to this host and port.
func (c *connection) secrets() []secret.Bound {
	if c.worker != nil {
		return nil
	}
	return slices.DeleteFunc(c.Vault.For(c.who.Project), func(b secret.Bound) bool { return b.Host != c.request.Subject })
}

// splice copies both ways until both have ended or one breaks.
func (c *connection) splice(out *outbound) {
	var from io.Reader = c.in
	if len(c.in.ahead) > 0 && c.in.undecided() {
		from = &noRequest{Reader: c.in}
	}
	// What a program sent before it went is still delivered, if the host takes it.
	context.AfterFunc(c.stream.Context(), func() { _ = out.SetWriteDeadline(time.Now().Add(halfOpenTimeout)) })
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		if _, err := io.Copy(out, from); errors.Is(err, errLateRequest) {
			c.record(denied(err.Error()))
			c.end()
		} else if err == nil {
			out.finishSending()
		}
		context.AfterFunc(c.stream.Context(), c.end)
	})
	if _, err := io.Copy(c.pipe, out); err != nil || c.pipe.CloseWrite() != nil {
		c.end()
	}
}

// finish waits for the guest to close, since closing first would cost a slow
// reader the last of its bytes.
func (c *connection) finish() {
	if spare := c.spare.Swap(nil); spare != nil {
		_ = spare.Close()
	}
	if c.ctx.Err() != nil {
		// A proper end would tell the program that it has all there was.
		return
	}
	_, _ = c.pipe.CloseWrite(), c.pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, c.pipe)
	<-c.stream.Context().Done()
}

func (c *connection) note(verdict protocol.Verdict, reason string) {
	c.traffic.update(func() { c.flow.Verdict, c.flow.Reason = verdict, reason })
}

// record shows a refusal in the traffic, and sees to it that a decision has its receipt.
func (c *connection) record(refused *refusal) {
	c.note(refused.verdict, refused.reason)
	if refused.verdict == protocol.VerdictDeny && !refused.recorded {
		c.Gate.RecordRefusal(c.request, refused.reason)
	}
}
