package main

import (
	"bytes"
	"fmt"
	"time"

	"github.com/creack/pty"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

func terminalOutput(t *measurement) []report.Result {
	c := testserver.Up(t)
	var text []byte
	for line := 0; len(text) < 50e6; line++ {
		text = fmt.Appendf(text, "%08d The quick brown fox jumps over the lazy dog, and then comes back again\n", line)
	}
	addLargeFile(t, c, "large.txt", text)
	shown := bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	cat := func(term *terminal) func() float64 {
		return func() float64 {
			began := time.Now()
			term.send(`printf 'begi%s' n; cat large.txt` + "\r")
			term.await("begin")
			term.expect(shown)
			took := time.Since(began)
			term.await(prompt)
			return megabytesASecond(len(text), took)
		}
	}
	sides := []func() float64{cat(carrelTerminal(t, c.Conn)), cat(ttydOverExec(t, c)), cat(barePTY(t, c.Project))}
	awaitIdle(t, time.Second)
	samples := interleave(5, sides...)
	ours := report.NewSeries("Carrel", samples[0]...)
	return []report.Result{
		report.Compared("cat of 50 MB", "MB/s", ours, report.NewSeries("ttyd over docker exec", samples[1]...),
			report.Target{AtLeast: 1.5}),
		report.Compared("cat of 50 MB", "MB/s", ours, report.NewSeries("a bare PTY", samples[2]...), report.Target{}),
	}
}

// barePTY is a shell on the host, with nothing between its terminal and the client.
func barePTY(t *measurement, dir string) *terminal {
	cmd := isolatedCommand(t, "sh", "-i")
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "PS1="+prompt)
	file := testserver.Must(pty.StartWithSize(cmd, &pty.Winsize{Cols: termCols, Rows: termRows}))(t)
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return newTerminal(t, file)
}
