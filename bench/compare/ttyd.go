package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"net"
	"net/http"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// startTTYD serves a docker command, and returns what opens a terminal on it.
func startTTYD(t *measurement, dockerArgs ...string) func() *terminal {
	address, credential := freeAddress(t), "bench:"+rand.Text()
	host, port, _ := net.SplitHostPort(address)
	// The client answers no ping while another side has its turn.
	args := []string{
		"--interface", host, "--port", port, "--credential", credential, "--writable", "--ping-interval", "3600", "--debug", "1", "docker",
	}
	testserver.Start(t, isolatedCommand(t, peerPath("bin/ttyd"), append(args, dockerArgs...)...))
	awaitListener(t, address)
	token := base64.StdEncoding.EncodeToString([]byte(credential))
	dialer := websocket.Dialer{Subprotocols: []string{"tty"}, ReadBufferSize: readSize}
	return func() *terminal {
		ws, _, err := dialer.DialContext(t.ctx, "ws://"+address+"/ws", http.Header{"Authorization": {"Basic " + token}})
		testserver.Check(t, err)
		testserver.Check(t, ws.WriteJSON(map[string]any{"AuthToken": token, "columns": termCols, "rows": termRows}))
		return newTerminal(t, &ttydStream{Conn: ws})
	}
}

var shellOptions = []string{"--interactive", "--tty", "--env", "TERM=xterm-256color"}

// ttydOverRun starts a container for each terminal.
func ttydOverRun(t *measurement, c *testserver.Carrel) func() *terminal {
	return startTTYD(t, dockerRun(t, c, append(shellOptions, "--network=none"), "bash")...)
}

// ttydOverExec is a terminal in a container that was running already.
func ttydOverExec(t *measurement, c *testserver.Carrel) *terminal {
	id := startContainer(t, c, []string{"--network=none"}, "sleep", "infinity")
	return startTTYD(t, append(append([]string{"exec"}, shellOptions...), id, "bash")...)()
}

// ttydData is the first byte of a message of input or output.
const ttydData = '0'

// ttydStream is the bytes of a terminal, in ttyd's messages.
type ttydStream struct {
	*websocket.Conn
	unread bytes.Buffer
}

func (s *ttydStream) Read(p []byte) (int, error) {
	for s.unread.Len() == 0 {
		_, message, err := s.NextReader()
		if err == nil {
			_, err = s.unread.ReadFrom(message)
		}
		if err != nil {
			return 0, err
		}
		if kind, _ := s.unread.ReadByte(); kind != ttydData {
			s.unread.Reset()
		}
	}
	return s.unread.Read(p)
}

func (s *ttydStream) Write(p []byte) (int, error) {
	return len(p), s.WriteMessage(websocket.BinaryMessage, append([]byte{ttydData}, p...))
}
