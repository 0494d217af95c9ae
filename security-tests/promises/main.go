// Promises runs the tests that SECURITY.md names, and prints a table of promise,
// test and result. It is run from the top of the repository:
//
//	promises [-full] [-reuse FILE] [-browser FILE]... go test FLAGS...
//	promises -record FILE go test FLAGS... PACKAGES...
//
// The second form only runs tests, and keeps their results for -reuse.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "promises:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	flags := flag.NewFlagSet("promises", flag.ContinueOnError)
	full := flags.Bool("full", false, `use the build tag "full", and require the tests marked ‡`)
	record := flags.String("record", "", "print no table, and keep the results in this `file`")
	reuse := flags.String("reuse", "", "take the tests marked † from this `file`, if it exists, and remove it")
	r := &results{log: out, outcomes: map[testID]outcome{}}
	flags.Func("browser", "take the browser's tests from this JSON `report` of Playwright's", r.readBrowser)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() < 2 {
		return errors.New(`give the command that runs tests, such as "go test -race"`)
	}
	goTest := slices.Insert(flags.Args(), 2, "-json")
	if *record != "" {
		return r.record(*record, goTest)
	}
	if *full {
		goTest = append(goTest, "-tags=full")
	}

	markdown, err := os.ReadFile("SECURITY.md")
	if err != nil {
		return err
	}
	promises, err := readPromises(string(markdown))
	if err != nil {
		return fmt.Errorf("SECURITY.md: %w", err)
	}
	serverErr := r.reuse(*reuse)
	if errors.Is(serverErr, fs.ErrNotExist) {
		serverErr = r.run(io.Discard, slices.Concat(goTest, []string{"-run", serverPattern(promises), "./server/..."}))
	}
	runErr := r.run(io.Discard, append(goTest, "./security-tests"))
	kept, err := writeTable(out, promises, r, *full)
	if !kept {
		err = errors.Join(err, errors.New("a test failed, or one that is promised did not run"))
	}
	return errors.Join(serverErr, runErr, err)
}

// serverPattern matches the tests that are marked †, and no other.
func serverPattern(promises []promise) string {
	var names []string
	for _, p := range promises {
		for _, t := range p.tests {
			if t.server {
				names = append(names, t.name)
			}
		}
	}
	return "^(" + strings.Join(names, "|") + ")$"
}

// run reads a command's events, and copies them to keep.
func (r *results) run(keep io.Writer, argv []string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := errors.Join(r.read(io.TeeReader(events, keep)), events.Close(), cmd.Wait()); err != nil {
		return fmt.Errorf("testing %s: %w", argv[len(argv)-1], err)
	}
	return nil
}

// record saves a run's events in a file. It saves nothing if the run fails, since make then prints no table.
func (r *results) record(name string, argv []string) error {
	var events strings.Builder
	if err := errors.Join(r.run(&events, argv), os.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(name, []byte(events.String()), 0o644)
}

// reuse removes the file, so that no later run takes old results for its own.
func (r *results) reuse(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	log := r.log
	r.log = io.Discard
	defer func() { r.log = log }()
	return errors.Join(r.read(file), file.Close(), os.Remove(name))
}
