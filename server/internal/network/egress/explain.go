package egress

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// refuseTimeout is how long a program has to take the reason for a refusal.
	refuseTimeout = 5 * time.Second
	// maxHeader bounds the header of a request, and of a reply.
	maxHeader = 256 << 10
)

// words is a refusal as the program is told it.
func (c *connection) words(refused *refusal) (status int, text string) {
	if refused.verdict == protocol.VerdictFailed {
		return http.StatusBadGateway, fmt.Sprintf("Carrel could not reach %s: %s", c.request.Subject, refused.reason)
	}
	return http.StatusForbidden, fmt.Sprintf("Carrel refused %s: %s", c.request.Subject, refused.reason+refused.advice)
}

// explain gives the reason for a refusal, in the protocol that the program speaks.
func (c *connection) explain(refused *refusal) {
	status, text := c.words(refused)
	time.AfterFunc(refuseTimeout, c.end)
	var conn net.Conn = c.in
	switch c.speech {
	case unknown:
		// Of a protocol that is not known, a line of text is the best guess.
		_, _ = io.WriteString(conn, text+".\r\n")
		return
	case speaksSSH:
		_, _ = conn.Write(sshDisconnect(text))
		return
	case speaksTLS:
		secured, err := c.endTLS("")
		if err != nil {
			return
		}
		defer secured.CloseWrite()
		conn = secured
	}
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxHeader))); err == nil {
		// Some clients show only the status line, and others only the body.
		resp := refusalReply(status, text)
		defer resp.Body.Close()
		resp.Status, resp.Close = strconv.Itoa(status)+" "+text, true
		_ = resp.Write(conn)
	}
}

func refusalReply(status int, text string) *http.Response {
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1,
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Cache-Control": {"no-store"}, "Npm-Notice": {text}},
		ContentLength: int64(len(text) + 2), Body: io.NopCloser(strings.NewReader(text + ".\n")),
	}
}

// endTLS answers the program's handshake as a host or, with "", as the one that it names.
func (c *connection) endTLS(host string) (*tls.Conn, error) {
	conn := tls.Server(unclosed{c.in}, &tls.Config{
		NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if host == "" {
				host = hello.ServerName
			}
			return c.Vault.Authority.Issue(host)
		},
	})
	defer time.AfterFunc(helloTimeout, c.end).Stop()
	return conn, conn.Handshake()
}

// unclosed leaves the closing to connection.finish.
type unclosed struct{ net.Conn }

func (unclosed) Close() error { return nil }

// sshDisconnect is a greeting, and then SSH_MSG_DISCONNECT as in RFC 4253.
func sshDisconnect(text string) []byte {
	const disconnect, hostNotAllowed = 1, 1
	payload := binary.BigEndian.AppendUint32([]byte{disconnect}, hostNotAllowed)
	payload = append(binary.BigEndian.AppendUint32(payload, uint32(len(text))), text...)
	payload = binary.BigEndian.AppendUint32(payload, 0) // No language.
	padding := 4 + (8-(len(payload)+9)%8)%8
	packet := binary.BigEndian.AppendUint32([]byte("SSH-2.0-Carrel\r\n"), uint32(1+len(payload)+padding))
	return append(append(append(packet, byte(padding)), payload...), make([]byte, padding)...)
}
