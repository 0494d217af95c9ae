package securitytests

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// newSession starts one more session on the first one's project.
func (c *carrel) newSession() (protocol.Session, error) {
	c.t.Helper()
	return c.api.NewSession(testCtx(c.t), protocol.NewSession{Project: c.session().Project.ID})
}

// awaitOnlyOwnedContainers waits until the engine has the sessions' containers, and no other.
func (c *carrel) awaitOnlyOwnedContainers() {
	c.t.Helper()
	eventually(c.t, "each container to belong to a session", func() bool {
		var owned []string
		for _, session := range must(c.api.Sessions(testCtx(c.t)))(c.t) {
			if session.Container != "" {
				owned = append(owned, session.Container)
			}
		}
		return slices.Equal(slices.Sorted(slices.Values(owned)), slices.Sorted(slices.Values(c.containersOf("sandbox", "helper"))))
	})
}

func TestAProxyOutageSparesTerminalsAndIsExplained(t *testing.T) {
	t.Parallel()
	c := serve(t)
	sh, doomed := c.markedShell(), must(c.newSession())(t)
	var stopped protocol.Session
	if longForm {
		stopped = must(c.newSession())(t)
	}
	c.proxy.stop(t, syscall.SIGKILL)

	c.wantShellIntact(sh)
	must(c.api.Files(c.ready.Session).Write(testCtx(t), "saved", protocol.ExpectAbsent, strings.NewReader("meanwhile")))(t)
	_, err := c.newSession()
	wantRefusal(t, err, protocol.CodeUnavailable, `start "carrel socket-proxy"`)
	check(t, c.engine.ContainerKill(testCtx(t), doomed.Container, "KILL"))
	// The stopped session's container stays until the next sweep for orphans, which takes up to a minute.
	if longForm {
		_, err := c.api.StopSession(testCtx(t), stopped.ID)
		wantRefusal(t, err, protocol.CodeUnavailable, "will keep trying")
	}

	c.startProxy()
	eventually(t, "the sandbox that died to be replaced", func() bool {
		now := must(c.api.Session(testCtx(t), doomed.ID))(t)
		return now.State == protocol.StateRunning && now.Container != doomed.Container
	})
	c.connectTo(doomed.ID).sh("grep -q meanwhile saved")
	c.wantShellIntact(sh)
	c.awaitOnlyOwnedContainers()
}
