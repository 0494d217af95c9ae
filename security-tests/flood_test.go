package securitytests

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// wantResponsive checks that a user can still connect, type and save.
func (c *carrel) wantResponsive() {
	c.t.Helper()
	c.api.Close()
	name := rand.Text()
	must(c.api.Files(c.ready.Session).Write(testCtx(c.t), name, protocol.ExpectAbsent, strings.NewReader("saved-42")))(c.t)
	in := c.connect()
	sh := in.shell()
	sh.typeLine("cat " + name)
	sh.expect("saved-42")
	check(c.t, errors.Join(in.CloseTerminal(testCtx(c.t), sh.id), in.Close()))
}

// rawDial opens a connection with a small buffer, and sends text.
func (c *carrel) rawDial(text string) net.Conn {
	c.t.Helper()
	conn := must(new(net.Dialer).DialContext(testCtx(c.t), "tcp", c.address()))(c.t)
	c.t.Cleanup(func() { _ = conn.Close() })
	check(c.t, errors.Join(conn.SetDeadline(time.Now().Add(waitTimeout)), conn.(*net.TCPConn).SetReadBuffer(16<<10)))
	must(io.WriteString(conn, text))(c.t)
	return conn
}

func TestAThousandSocketsThatNeverAuthenticateKeepNoUserOut(t *testing.T) {
	t.Parallel()
	const crowd = 1000
	c := up(t)
	checkMemory := c.limitMemoryGrowth(96)
	ctx, stop := context.WithCancel(testCtx(t))
	var anonymous sync.WaitGroup
	defer anonymous.Wait()
	defer stop()

	// Each client reconnects when the server closes its socket, so the load lasts as long as the test.
	var arrived, dismissed atomic.Int32
	for range crowd {
		anonymous.Go(func() {
			arrive := sync.OnceFunc(func() { arrived.Add(1) })
			dismiss := sync.OnceFunc(func() { dismissed.Add(1) })
			for ctx.Err() == nil {
				ws, _, err := websocket.DefaultDialer.DialContext(ctx, "ws://"+c.address()+"/ws", nil)
				if err != nil {
					if ctx.Err() == nil {
						t.Errorf("an anonymous client could not connect: %v", err)
					}
					return
				}
				arrive()
				leave := context.AfterFunc(ctx, func() { _ = ws.Close() })
				if authResult(ws) == protocol.CloseAuthRequired {
					dismiss()
				}
				leave()
				_ = ws.Close()
			}
		})
	}
	eventually(t, "the crowd", func() bool { return arrived.Load() == crowd })
	c.wantResponsive()
	eventually(t, "each anonymous client to be disconnected", func() bool { return dismissed.Load() == crowd })
	c.wantResponsive()
	checkMemory()
	if written := len(must(c.api.Receipts(testCtx(t), client.ReceiptQuery{Limit: 1000}))(t)); written > 20 {
		t.Errorf("the crowd caused %d receipts", written)
	}
}

func TestSlowReadersHoldLittleMemoryAndHoldUpNoOne(t *testing.T) {
	t.Parallel()
	readers := shortOrLong(8, 50)
	c := up(t)
	c.runApp(c.ready.Session, "127.0.0.1,3000")
	in, app := c.connect(), c.openPreview(c.api, c.ready.Session, 3000)
	in.sh("truncate -s 200M large")
	terminal := must(in.OpenTerminal(testCtx(t), protocol.OpenTerminal{Cols: 200, Rows: 50}))(t)
	checkMemory := c.limitMemoryGrowth(16 + 4*readers)

	// Each reader takes the start of a very long response, and then stops reading.
	for range readers {
		for _, request := range []string{
			"/api/sessions/" + c.ready.Session + "/file?path=large HTTP/1.1\r\nHost: " + c.address() +
				"\r\nAuthorization: Bearer " + c.ready.Token,
			"/zeros?mib=1024 HTTP/1.1\r\nHost: " + strings.TrimPrefix(app.origin, "http://") + "\r\nCookie: " + app.cookie,
		} {
			status := must(bufio.NewReader(c.rawDial("GET " + request + "\r\n\r\n")).ReadString('\n'))(t)
			if !strings.Contains(status, " 200 ") {
				t.Fatalf("%.40s: %s", request, status)
			}
		}
		ws := c.dial(authMessage(c.ready.Token))
		for _, message := range []protocol.Message{
			protocol.Attach{Channel: 1, Terminal: terminal.ID}, protocol.Exec{Channel: 2, Argv: []string{"cat", "/dev/zero"}},
		} {
			check(t, ws.WriteMessage(websocket.TextMessage, must(protocol.Encode(message))(t)))
		}
		for started := false; !started; {
			kind, data, err := ws.ReadMessage()
			check(t, err)
			started = kind == websocket.BinaryMessage && must(protocol.ParseFrame(data))(t).Channel == 2
		}
	}
	// If the server queued this output for each slow reader, that alone would exceed the limit.
	fast := must(in.Attach(testCtx(t), protocol.Attach{Terminal: terminal.ID}))(t)
	context.AfterFunc(testCtx(t), func() { _ = in.Close() })
	must(io.WriteString(fast, "yes "+strings.Repeat("y", 100)+"\r"))(t)
	must(io.CopyN(io.Discard, fast, 10<<20))(t)
	check(t, in.CloseTerminal(testCtx(t), terminal.ID))
	c.wantResponsive()
	checkMemory()
}

func TestOversizedAndDeeplyNestedMessagesAreRefusedCheaply(t *testing.T) {
	t.Parallel()
	senders := shortOrLong(4, 20)
	c := up(t)
	checkFirst, checkMemory := c.limitMemoryGrowth(48), c.limitMemoryGrowth(48+8*senders)
	arrays := `{"type":"ping","id":` + strings.Repeat("[", 500_000) + strings.Repeat("]", 500_000) + "}"
	objects := strings.Repeat(`{"a":`, 150_000) + "1" + strings.Repeat("}", 150_000)
	wide := `{"type":"exec:start","channel":1,"argv":[` + strings.Repeat(`"",`, 300_000) + `""]}`
	huge := []byte(strings.Repeat("[", 32<<20))

	invalid := `"code":"` + string(protocol.CodeInvalid)

	// The wide message is decoded before it is refused, which briefly takes many times its size. If several were
	// decoded at once, the peak would depend on the scheduler. So each is sent once the one before is refused,
	// and its connection stays open, so that anything which the server kept of them adds up.
	users := make([]*websocket.Conn, senders)
	for i := range users {
		users[i] = c.dial(authMessage(c.ready.Token))
		check(t, users[i].WriteMessage(websocket.TextMessage, []byte(wide)))
		for refused := false; !refused; {
			_, data, err := users[i].ReadMessage()
			check(t, err)
			refused = strings.Contains(string(data), invalid)
		}
		if i == 0 {
			checkFirst()
		}
		// On a slow machine, the server would otherwise drop the earlier connections as silent.
		for _, user := range users[:i] {
			check(t, user.WriteMessage(websocket.TextMessage, must(protocol.Encode(protocol.Ping{}))(t)))
		}
	}

	var sending sync.WaitGroup
	defer sending.Wait()
	// The server closes the connection long before the end, so the write fails.
	flood := func(ws *websocket.Conn) {
		sending.Go(func() { _ = ws.WriteMessage(websocket.TextMessage, huge) })
	}
	var anonymous []*websocket.Conn
	for _, user := range users {
		for _, message := range []string{arrays, objects} {
			check(t, user.WriteMessage(websocket.TextMessage, []byte(message)))
		}
		flood(user)
		flooder := c.dial("")
		flood(flooder)
		anonymous = append(anonymous, flooder, c.dial(strings.Repeat("[", protocol.MaxAuthMessage)))
	}
	c.wantResponsive()
	for _, ws := range anonymous {
		wantText(t, "an anonymous client", authResult(ws), protocol.CloseAuthRequired)
	}
	for _, user := range users {
		var refusals int
		_, data, err := user.ReadMessage()
		for ; err == nil; _, data, err = user.ReadMessage() {
			refusals += strings.Count(string(data), invalid)
		}
		if refusals != 2 || !websocket.IsCloseError(err, websocket.CloseMessageTooBig) {
			t.Errorf("a user got %d more refusals, and then %v", refusals, err)
		}
	}

	v := c.newBrowser(c.ready.URL)
	for body, status := range map[string]int{
		arrays: http.StatusBadRequest, objects: http.StatusBadRequest,
		strings.Repeat("[", protocol.MaxControlMessage+1): http.StatusRequestEntityTooLarge,
	} {
		resp := v.send(http.MethodPost, "/api/sessions", strings.NewReader(body),
			"Authorization: Bearer "+c.ready.APIToken, "Content-Type: application/json")
		check(t, resp.Body.Close())
		if resp.StatusCode != status {
			t.Errorf("%.30s: got %d, want %d", body, resp.StatusCode, status)
		}
	}
	checkMemory()
}

func TestGarbageOnTheLinkSocketKeepsNoUserOut(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t, "CARREL_SANDBOX_LINK=socket")
	checkMemory := s.limitMemoryGrowth(32)
	output, release := s.runUntilReleased("python3", "garbage.py")
	eventually(t, "the garbage", func() bool { return output.String() != "" })
	s.wantResponsive()
	s.wantShellAlive()
	release()
	checkMemory()
}
