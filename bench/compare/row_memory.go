package main

import (
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

// Each session has a project, and so a spare sandbox, of its own. It bears an equal share of the server.
func idleMemory(t *measurement) []report.Result {
	const sessions = 5 // The most that a user may run by default.
	c := testserver.Up(t)
	carrelTerminal(t, c.Conn)
	first := testserver.Must(c.Session(t.ctx, c.SessionID))(t)
	for range sessions - 1 {
		_, conn := newSession(t, c, newProject(t, c))
		carrelTerminal(t, conn)
	}
	codeServer, container := startCodeServer(t, c)
	var ours, theirs, guests []float64
	browse(t, codeServer, func() {
		awaitIdle(t, quickOrFull(3*time.Second, 20*time.Second))
		roots, peer, guest := append(initPIDs(t, containersOf(t, c)...), c.PID), initPIDs(t, container), initPIDs(t, first.Container)[0]
		for range quickOrFull(3, 5) {
			t.sleep(time.Second)
			all := allProcesses(t)
			ours = append(ours, all.under(t, roots...).memory()/sessions)
			theirs = append(theirs, all.under(t, peer...).memory())
			guests = append(guests, all[guest].private+all[guest].mapped)
		}
	})
	return []report.Result{
		report.Compared("Memory of an idle session", "MiB", report.NewSeries("Carrel", ours...),
			report.NewSeries("code-server", theirs...), report.Target{AtMost: 0.1}),
		report.Absolute("Memory of its guest", "MiB", report.NewSeries("Carrel", guests...), report.Target{AtMost: 12}),
	}
}
