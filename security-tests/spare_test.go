package securitytests

import (
	"os"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
)

// awaitSpare waits for a sandbox that no session has, and whose guest is up.
func (c *carrel) awaitSpare() (id string) {
	c.t.Helper()
	eventually(c.t, "a spare", func() bool {
		left := c.containers()
		for _, s := range must(c.api.Sessions(testCtx(c.t)))(c.t) {
			left = slices.DeleteFunc(left, func(id string) bool { return id == s.Container })
		}
		if len(left) != 1 {
			return false
		}
		id = left[0]
		found, err := c.engine.ContainerInspect(testCtx(c.t), id)
		return err == nil && found.State.Running
	})
	return id
}

func TestASpareIsFreshUsedOnceAndNeverLeftBehind(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		c := up(t, link, "CARREL_SESSIONS_SPARES=8")
		c.connect().sh("echo old >which; touch /tmp/used")
		spare := c.awaitSpare()
		for _, process := range must(c.engine.ContainerTop(testCtx(t), spare, nil))(t).Processes {
			wantText(t, "a process of the spare", process[len(process)-1], "carrel")
		}
		limits := func(id string) container.HostConfig {
			host := *must(c.engine.ContainerInspect(testCtx(t), id))(t).HostConfig
			host.Mounts = slices.DeleteFunc(host.Mounts, func(m mount.Mount) bool { return m.Target == "/run/carrel" })
			return host
		}
		if got, want := limits(spare), limits(c.ready.Container); !reflect.DeepEqual(got, want) {
			t.Errorf("the spare has %+v, and a session %+v", got, want)
		}
		second := must(c.newSession())(t)
		wantText(t, "its files", c.connectTo(second.ID).sh("test ! -e /tmp/used; cat which"), "old")
		if second.Container != spare {
			t.Errorf("the session got %s, and not the spare", second.Container)
		}

		// The next spare has the folder that is now moved away.
		c.awaitSpare()
		check(t, os.Rename(c.project, c.project+".old"))
		c.newFolder("project")
		c.connectTo(must(c.newSession())(t).ID).sh("test ! -e which")

		spare = c.awaitSpare()
		c.server.stop(t, syscall.SIGKILL)
		c.startUp()
		c.connectTo(second.ID).sh("true")
		if slices.Contains(c.containers(), spare) {
			t.Error("a spare outlived its server")
		}
		c.mustCLI("session", "restart", second.ID)
		c.awaitSpare()
		c.server.stop(t, syscall.SIGINT)
		if len(c.containers()) > 0 {
			t.Errorf("left behind: %v", c.containers())
		}
	})
}
