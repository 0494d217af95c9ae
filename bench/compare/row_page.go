package main

import (
	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/protocol"
)

func pageLoad(t *trial) []report.Result {
	c := testserver.Up(t)
	codeServer, _ := startCodeServer(t, c)
	timed := func(v visit) load {
		settle(t, 0)
		return browse(t, v, func() {})
	}
	samples := byTurns(byForm(2, 5), func() load {
		// Each load starts a shell, as code-server's does.
		for _, old := range testserver.Must(c.Conn.Terminals(t.ctx))(t) {
			testserver.Check(t, c.Conn.CloseTerminal(t.ctx, old.ID))
		}
		return timed(visit{URL: testserver.Must(c.LoginLink(t.ctx, protocol.NewLoginLink{Session: c.First}))(t).URL})
	}, func() load { return timed(codeServer) })
	millis, kilobytes := func(l load) float64 { return l.Millis }, func(l load) float64 { return l.Bytes / 1000 }
	return []report.Result{
		report.Beside("Page load to a usable terminal", "ms", series("Carrel", samples[0], millis), series("code-server", samples[1], millis), report.Target{AtMost: 0.2}),
		report.Alone("Transferred until then", "KB", series("Carrel", samples[0], kilobytes), report.Target{AtMost: 300}),
	}
}
