package main

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

const echoRounds = 7

// startEcho has a program, and not the kernel, answer each key.
func startEcho(term *terminal) *terminal {
	term.send(`stty raw -echo; printf 'read%s' y; cat` + "\r")
	term.await("ready")
	return term
}

// typeKeys types into each terminal in turn, and returns each key's time in milliseconds.
// A pause before each key lets every process on the way fall asleep, as a person's typing does.
func typeKeys(terms ...*terminal) (times []float64) {
	for i := range quickOrFull(300, 600) {
		term, key := terms[i%len(terms)], string(rune('a'+i%26))
		time.Sleep(time.Millisecond)
		began := time.Now()
		term.send(key)
		term.expect([]byte(key))
		times = append(times, millisSince(began))
	}
	return times
}

func p99(times []float64) float64 { return report.Quantile(times, 0.99) }

func keystrokeEcho(t *measurement) []report.Result {
	c := testserver.Up(t)
	ours, theirs := startEcho(carrelTerminal(t, c.Conn)), startEcho(ttydOverExec(t, c))
	awaitIdle(t, time.Second)
	samples := interleave(echoRounds, func() []float64 { return typeKeys(ours) }, func() []float64 { return typeKeys(theirs) })
	result := func(work string, figure func([]float64) float64) report.Result {
		return report.Compared(work, "ms", series("Carrel", samples[0], figure),
			series("ttyd over docker exec", samples[1], figure), report.Target{AtMost: 0.8})
	}
	return []report.Result{result("Keystroke echo, median", report.Median), result("Keystroke echo, p99", p99)}
}

func echoDuringDownload(t *measurement) []report.Result {
	c := testserver.Up(t)
	app, term := previewedApp(t, c), startEcho(carrelTerminal(t, c.Conn))
	awaitIdle(t, time.Second)
	var rates []float64
	samples := interleave(echoRounds, func() []float64 {
		// The download is too large to end before the typing does.
		ctx, stop := context.WithCancel(t.ctx)
		defer stop()
		began, ended := time.Now(), make(chan error, 1)
		var received int
		go func() {
			var err error
			received, err = app.fetch(ctx, 1<<40, make([]byte, readSize))
			ended <- err
		}()
		t.sleep(100 * time.Millisecond)
		times := typeKeys(term)
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Fatalf("the download ended early: %v", err)
		}
		rates = append(rates, megabytesASecond(received, time.Since(began)))
		return times
	}, func() []float64 {
		t.sleep(100 * time.Millisecond)
		return typeKeys(term)
	})
	return []report.Result{
		report.Compared("Echo during a download, p99", "ms", series("Carrel", samples[0], p99),
			series("Carrel, idle", samples[1], p99), report.Target{AtMost: 10}),
		report.Absolute("That download", "MB/s", report.NewSeries("Carrel", rates[1:]...), report.Target{}),
	}
}
