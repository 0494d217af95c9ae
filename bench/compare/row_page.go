package main

import (
	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/protocol"
)

func pageLoad(t *measurement) []report.Result {
	c := testserver.Up(t)
	codeServer, _ := startCodeServer(t, c)
	timed := func(v pageRequest) pageTiming {
		awaitIdle(t, 0)
		return browse(t, v, func() {})
	}
	samples := interleave(quickOrFull(2, 5), func() pageTiming {
		// Each load starts a shell, as code-server's does.
		for _, old := range testserver.Must(c.Conn.Terminals(t.ctx))(t) {
			testserver.Check(t, c.Conn.CloseTerminal(t.ctx, old.ID))
		}
		return timed(pageRequest{URL: testserver.Must(c.LoginLink(t.ctx, protocol.NewLoginLink{Session: c.SessionID}))(t).URL})
	}, func() pageTiming { return timed(codeServer) })
	millis, kilobytes := func(l pageTiming) float64 { return l.Millis }, func(l pageTiming) float64 { return l.Bytes / 1000 }
	return []report.Result{
		report.Compared("Page load to a usable terminal", "ms", series("Carrel", samples[0], millis),
			series("code-server", samples[1], millis), report.Target{AtMost: 0.2}),
		report.Absolute("Transferred until then", "KB", series("Carrel", samples[0], kilobytes), report.Target{AtMost: 300}),
	}
}
