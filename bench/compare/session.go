package main

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func newProject(t *measurement, c *testserver.Carrel) string {
	return testserver.Must(c.AddProject(t.ctx, protocol.NewProject{Name: rand.Text()}))(t).ID
}

// addLargeFile puts a large file in the first project. It takes the checkpoint that would otherwise fall within a round.
func addLargeFile(t *measurement, c *testserver.Carrel, name string, content []byte) {
	testserver.Check(t, os.WriteFile(filepath.Join(c.Project, name), content, 0o755))
	// A checkpoint that finds a file under 2 seconds old leaves it to be read again.
	t.sleep(2 * time.Second)
	testserver.Must(c.Checkpoints(c.SessionID).New(t.ctx, protocol.NewCheckpoint{}))(t)
}

// newSession starts a session and connects to it. It waits out the limit on container starts.
func newSession(t *measurement, c *testserver.Carrel, project string) (protocol.Session, *client.Conn) {
	for {
		session, err := c.NewSession(t.ctx, protocol.NewSession{Project: project})
		if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeRateLimited {
			t.sleep(time.Duration(refusal.RetryAfterMS) * time.Millisecond)
			continue
		}
		testserver.Check(t, err)
		return session, testserver.Must(c.Connect(t.ctx, session.ID))(t)
	}
}
