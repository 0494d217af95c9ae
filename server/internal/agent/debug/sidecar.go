package debug

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/protocol"
)

// obstacle says why a debugger of the same uid cannot reach a process, if so.
func obstacle(p link.Process, language string) string {
	if p.Sealed {
		return "is not dumpable"
	} else if p.TracingBlocked && language != "node" {
		return "is closed to tracing by the host's kernel (Yama's ptrace_scope)"
	}
	return ""
}

// unseal has the sidecar open a process, until reseal is called.
func (c *call) unseal(pid int, obstacle string) (under *grant, reseal func(), err error) {
	cause := fmt.Sprintf("process %d %s, and a sandbox has no SYS_PTRACE. The break-glass sidecar can reach it", pid, obstacle)
	g, _ := c.checkGrant()
	if !c.Settings.Sidecar {
		return nil, nil, protocol.Errorf(protocol.CodeForbidden, `%s: the operator turns that on with debug.sidecar, and the user then runs "carrel debug grant"`, cause)
	} else if g == nil {
		return nil, nil, protocol.Errorf(protocol.CodeForbidden, `%s, during a grant: the user gives one with "carrel debug grant --for 30m"`, cause)
	}
	sidecar, err := c.sidecar(g)
	if err != nil {
		return nil, nil, err
	}
	x, err := guestclient.On(sidecar.Link).Open(context.WithoutCancel(c.ctx), link.Unseal{PID: pid}, driver.Timeout)
	if err == nil {
		if _, err = guestclient.Await[*link.Done](x); err != nil {
			_ = x.Close()
		}
	}
	if err != nil {
		g.unsealed.Done()
		return nil, nil, err
	}
	return g, sync.OnceFunc(func() {
		defer g.unsealed.Done()
		defer x.Close()
		err := x.Send(link.Done{})
		if err == nil {
			_, err = guestclient.Await[*link.Done](x)
		}
		if err != nil && c.session.View().Link != nil {
			c.Receipts.TryRecord(protocol.Receipt{
				User: c.session.Project.User, Session: c.session.ID, Action: "debug.grant", Verdict: audit.Event,
				Reason: fmt.Sprintf("process %d may not have been sealed again: %v", pid, err),
			})
		}
	}), nil
}

// sidecar returns the grant's, which it starts if need be, and adds one to g.unsealed.
func (c *call) sidecar(g *grant) (*sandbox.Instance, error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	c.mu.Lock()
	w := g.sidecar
	c.mu.Unlock()
	fresh := w == nil
	var err error
	if fresh {
		if w, err = c.startSidecar(); err != nil {
			return nil, err
		}
	}
	c.update(func() {
		if err = g.ctx.Err(); err != nil {
			return
		}
		g.unsealed.Add(1)
		if fresh {
			g.sidecar = w
			c.tasks.Go(func() { c.removeSidecar(g, w) })
		}
	})
	if err != nil && fresh {
		_ = w.Remove()
	}
	if err != nil {
		return nil, errNoGrant
	}
	return w, nil
}

func (c *call) startSidecar() (*sandbox.Instance, error) {
	target := c.session.Sandbox()
	if target == nil {
		return nil, session.ErrStopped
	}
	receipt := target.Receipt("container.sidecar", audit.Allow, "a debugger could not reach a process, and there is a grant")
	if err := c.Receipts.Record(receipt); err != nil {
		return nil, err
	}
	return c.Launcher.Launch(c.ctx, sandbox.Request{Role: role.Sidecar, Project: c.session.Project, Target: target})
}

// removeSidecar waits for the end of the grant, or of the sandbox.
func (d *debugger) removeSidecar(g *grant, w *sandbox.Instance) {
	select {
	case <-w.Link.Done():
	case <-g.ctx.Done():
		// Whatever the sandbox does, the sidecar goes.
		defer time.AfterFunc(driver.Timeout, func() { _ = w.Link.Close() }).Stop()
		sealed := make(chan struct{})
		go func() {
			g.unsealed.Wait()
			close(sealed)
		}()
		select {
		case <-sealed:
		case <-w.Link.Done():
		}
	}
	d.update(func() { g.sidecar = nil })
	_ = w.Remove()
}
