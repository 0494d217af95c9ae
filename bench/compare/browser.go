package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// pageRequest is what browser.mjs is asked to open. Only code-server has a password.
type pageRequest struct {
	URL      string `json:"url"`
	Password string `json:"password,omitempty"`
}

// pageTiming is what it took to reach a prompt.
type pageTiming struct{ Millis, Bytes float64 }

func chromium(t *measurement) string {
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatalf("the page is loaded in chromium: put it on PATH, or its full path in CHROMIUM")
	return ""
}

// browse opens an IDE in a new Chromium, and leaves it at a working terminal while meanwhile runs.
func browse(t *measurement, v pageRequest, meanwhile func()) (took pageTiming) {
	cmd := isolatedCommand(t, "node", "bench/compare/browser.mjs", chromium(t), string(testserver.Must(json.Marshal(v))(t)))
	var errors strings.Builder
	cmd.Stderr = &errors
	hold, out := testserver.Must(cmd.StdinPipe())(t), testserver.Must(cmd.StdoutPipe())(t)
	testserver.Check(t, cmd.Start())
	defer func() {
		hold.Close()
		if err := cmd.Wait(); err != nil {
			t.Fatalf("the browser: %v: %s", err, &errors)
		}
	}()
	testserver.Check(t, json.NewDecoder(out).Decode(&took))
	meanwhile()
	return took
}
