package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs the built binary on a real engine, as the manual does.
func TestScripts(t *testing.T) {
	binary, engine := os.Getenv("CARREL_BIN"), os.Getenv("DOCKER_HOST")
	if binary == "" || engine == "" {
		t.Fatal(`CARREL_BIN and DOCKER_HOST are not set: run this test with "make test-go"`)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+":"+env.Getenv("PATH"))
			env.Setenv("DOCKER_HOST", engine)
			env.Setenv("CARREL_EGRESS_PRESETS", "none")
			// Each spare is one more container to start and remove. projects.txtar turns them back on.
			env.Setenv("CARREL_SESSIONS_SPARES", "0")
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			for _, name := range []string{"home", "app", "site"} {
				dir := filepath.Join(env.WorkDir, name)
				if err := errors.Join(os.MkdirAll(dir, 0o777), os.Chmod(dir, 0o777)); err != nil {
					return err
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"ready": ready, "status": status},
	})
}

// ready FILE waits for the line of "carrel up --json", and sets a variable for
// each of its keys: $url, $token and so on.
func ready(ts *testscript.TestScript, _ bool, args []string) {
	var fields map[string]string
	for deadline := time.Now().Add(2 * time.Minute); fields == nil; time.Sleep(20 * time.Millisecond) {
		if line, _ := os.ReadFile(ts.MkAbs(args[0])); strings.HasSuffix(string(line), "\n") {
			ts.Check(json.Unmarshal(line, &fields))
		} else if time.Now().After(deadline) {
			ts.Fatalf("carrel up never got ready")
		}
	}
	for key, value := range fields {
		ts.Setenv(key, value)
	}
}

// status N COMMAND... runs a command that must exit with N.
func status(ts *testscript.TestScript, _ bool, args []string) {
	exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...))
	if !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want the status %s", exit, args[0])
	}
}
