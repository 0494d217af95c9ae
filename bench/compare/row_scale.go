package main

import (
	"fmt"
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

// sessionGroup is one server's sessions, each on a project of its own and with three terminals.
type sessionGroup struct {
	t          *measurement
	c          *testserver.Carrel
	containers []string
	terms      []*terminal
}

// The two sizes are not interleaved, because the larger group would slow the smaller as much as itself.
func manySessions(t *measurement) []report.Result {
	few, many := quickOrFull(3, 10), quickOrFull(12, 100)
	all := &sessionGroup{t: t, c: testserver.Up(t, fmt.Sprint("CARREL_SESSIONS_MAX_RUNNING=", many))}
	testserver.Must(all.c.StopSession(t.ctx, all.c.SessionID))(t)
	all.grow(1)
	alone := all.memory()
	at := func(size int) (memory, echo report.Series) {
		all.grow(size)
		name := fmt.Sprint(size, " sessions")
		memory = report.NewSeries(name, (all.memory()-alone)/float64(size-1))
		return memory, series(name, interleave(echoRounds, func() []float64 { return typeKeys(all.terms...) })[0], p99)
	}
	fewMemory, fewEcho := at(few)
	manyMemory, manyEcho := at(many)
	own, engine := all.idleCPU()
	return []report.Result{
		report.Compared(fmt.Sprint("Memory that a session adds, at ", many), "MiB", manyMemory, fewMemory, report.Target{AtMost: 1.2}),
		report.Compared(fmt.Sprintf("Echo among %d sessions, p99", many), "ms", manyEcho, fewEcho, report.Target{AtMost: 2}),
		report.Absolute(fmt.Sprintf("Idle CPU of %d sessions, in all", many), "% of a core",
			report.NewSeries("Carrel", own+engine), report.Target{AtMost: 2}),
		report.Absolute("Docker's part of that", "% of a core", report.NewSeries("Docker", engine), report.Target{}),
	}
}

func (all *sessionGroup) grow(size int) {
	for len(all.containers) < size {
		session, conn := newSession(all.t, all.c, newProject(all.t, all.c))
		all.containers = append(all.containers, session.Container)
		for range 3 {
			all.terms = append(all.terms, startEcho(carrelTerminal(all.t, conn)))
		}
	}
	// A new project is first measured, by a helper container, half a minute after its start.
	awaitIdle(all.t, quickOrFull(3*time.Second, 45*time.Second))
}

// memory leaves out spare sandboxes, whose number does not follow that of the sessions.
func (all *sessionGroup) memory() float64 {
	return allProcesses(all.t).under(all.t, append(initPIDs(all.t, all.containers...), all.c.PID)...).memory()
}

// idleCPU is in percent of a core. The full form watches long enough to see what is done once a minute.
func (all *sessionGroup) idleCPU() (own, engine float64) {
	t, span := all.t, quickOrFull(5*time.Second, time.Minute)
	roots := append(initPIDs(t, containersOf(t, all.c)...), all.c.PID)
	awaitIdle(t, time.Second)
	before := allProcesses(t)
	t.sleep(span)
	after := allProcesses(t)
	percent := func(some processes) float64 { return 100 * some.cpuSince(before).Seconds() / span.Seconds() }
	return percent(after.under(t, roots...)), percent(after.engine())
}
