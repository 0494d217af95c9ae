package securitytests

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// another starts one more session on the first one's project.
func (c *carrel) another() (protocol.Session, error) {
	c.t.Helper()
	return c.api.NewSession(bounded(c.t), protocol.NewSession{Project: c.session().Project.ID})
}

// awaitOnlyOwnedContainers waits until the engine has the sessions' containers, and no other.
func (c *carrel) awaitOnlyOwnedContainers() {
	c.t.Helper()
	eventually(c.t, "each container to belong to a session", func() bool {
		var owned []string
		for _, session := range must(c.api.Sessions(bounded(c.t)))(c.t) {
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
	sh, doomed := c.marked(), must(c.another())(t)
	var stopped protocol.Session
	if longForm {
		stopped = must(c.another())(t)
	}
	c.proxy.end(t, syscall.SIGKILL)

	c.stillThere(sh)
	must(c.api.Files(c.ready.Session).Write(bounded(t), "saved", protocol.ExpectAbsent, strings.NewReader("meanwhile")))(t)
	_, err := c.another()
	wantRefusal(t, err, protocol.CodeUnavailable, `start "carrel socket-proxy"`)
	check(t, c.engine.ContainerKill(bounded(t), doomed.Container, "KILL"))
	// Its container waits for the next look for orphans, which takes a minute.
	if longForm {
		_, err := c.api.StopSession(bounded(t), stopped.ID)
		wantRefusal(t, err, protocol.CodeUnavailable, "will keep trying")
	}

	c.startProxy()
	eventually(t, "the sandbox that died to be replaced", func() bool {
		now := must(c.api.Session(bounded(t), doomed.ID))(t)
		return now.State == protocol.StateRunning && now.Container != doomed.Container
	})
	c.enterSession(doomed.ID).sh("grep -q meanwhile saved")
	c.stillThere(sh)
	c.awaitOnlyOwnedContainers()
}
