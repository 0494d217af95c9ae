package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

// recording is a connection that reads from one place and writes to another.
type recording struct {
	net.Conn
	from io.Reader
	sent bytes.Buffer
}

func (r *recording) Read(p []byte) (int, error)  { return r.from.Read(p) }
func (r *recording) Write(p []byte) (int, error) { return r.sent.Write(p) }

func clientHello(name string) []byte {
	conn := &recording{from: iotest.ErrReader(io.EOF)}
	_ = tls.Client(conn, &tls.Config{ServerName: name}).Handshake()
	return conn.sent.Bytes()
}

// sniffed sniffs data that arrives in two reads. It fails the test if sniffing consumes or sends any byte.
func sniffed(t rapid.TB, data []byte, cut int) (appProtocol, string) {
	conn := &recording{from: io.MultiReader(bytes.NewReader(data[:cut]), bytes.NewReader(data[cut:]))}
	in := &peekConn{Conn: conn}
	_ = in.peekMore()
	kind, name := in.sniff()
	if got, _ := io.ReadAll(in); !bytes.Equal(got, data) || conn.sent.Len() > 0 {
		t.Fatalf("%q became %q, and %q was sent", data, got, conn.sent.Bytes())
	}
	return kind, name
}

func TestTheFirstBytesReadTheSameHoweverTheyAreCut(t *testing.T) {
	hello := clientHello("a.test")
	rapid.Check(t, func(t *rapid.T) {
		if kind, name := sniffed(t, hello, rapid.IntRange(1, len(hello)).Draw(t, "cut")); kind != protocolTLS || name != "a.test" {
			t.Fatalf("got %v for %q", kind, name)
		}
		request := []byte("OPTIONS /a HTTP/1.1\r\nHost: a.test\r\n\r\n")
		if kind, _ := sniffed(t, request, rapid.IntRange(1, len(request)).Draw(t, "cut")); kind != protocolHTTP {
			t.Fatalf("got %v", kind)
		}
	})
}

func FuzzSniff(f *testing.F) {
	for _, seed := range [][]byte{clientHello("a.test"), []byte("GET / HTTP/1.1\r\n"), []byte("SSH-2.0-x\r\n")} {
		f.Add(seed, uint(9))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint) { sniffed(t, data, int(cut%uint(len(data)+1))) })
}
