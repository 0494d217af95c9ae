package dap

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/hex"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Debugpy debugs Python. Its adapter listens, and the program, or code that is injected into the program, connects.
type Debugpy struct{}

// helperScript is the code that Carrel runs in a program's own interpreter.
//
//go:embed debugpy.py
var helperScript string

// findScript prints debugpy's folder, the nearest virtual environment's interpreter, and whether that interpreter
// has pytest. The program runs the image's debugpy, so its environment does not need one.
const findScript = `import importlib.util, os, subprocess, sys
found = importlib.util.find_spec("debugpy") or sys.exit("the image has no debugpy for python3")
folder, wants_test, runtime = sys.argv[1], sys.argv[2], sys.argv[3:]
while not runtime and folder != "/":
    runtime = [p for n in (".venv", "venv") if os.access(p := f"{folder}/{n}/bin/python", os.X_OK)][:1]
    folder = os.path.dirname(folder)
runtime = runtime or ["python3"]
print(os.path.dirname(found.origin), runtime[0], sep="\n")
print(wants_test and subprocess.run([*runtime, "-c", "import pytest"], capture_output=True).returncode == 0)`

// adapterScript lifts the adapter's own limit on a message's size. After a larger message it would never answer again.
const adapterScript = `import runpy, sys, debugpy.common.messaging as m; m.JsonIOStream.MAX_BODY_SIZE = 2**31 - 1; ` +
	`runpy.run_path(sys.argv.pop(), run_name="__main__")`

type pythonSetup struct {
	debugpy, interpreter string
	pytest               bool
}

func findPython(ctx context.Context, h driver.Host, l driver.Launch) (pythonSetup, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	argv := slices.Concat([]string{"python3", "-I", "-c", findScript, path.Dir(cmp.Or(l.Program, "/")), l.Test}, l.Runtime)
	text, err := h.Run(ctx, driver.Command{Argv: argv, Dir: l.Dir, Env: l.Env}, "")
	lines := strings.Split(text+"\n\n", "\n")
	return pythonSetup{lines[0], lines[1], lines[2] == "True"}, err
}

// Launch implements driver.Language.
func (Debugpy) Launch(ctx context.Context, h driver.Host, l driver.Launch) (driver.Session, error) {
	setup, err := findPython(ctx, h, l)
	if err != nil {
		return nil, err
	}
	target, test := []string{l.Program}, strings.ReplaceAll(l.Test, "::", ".")
	if test != "" && setup.pytest {
		name, _, _ := strings.Cut(test, "[")
		target = []string{"-m", "pytest", "-s", l.Program + "::" + strings.ReplaceAll(name, ".", "::") + test[len(name):]}
	} else if test != "" {
		target = []string{"-m", "unittest", "discover", "-v", "-s", path.Dir(l.Program), "-p", path.Base(l.Program), "-k", "*." + test}
	}
	return listenForPython(ctx, h, setup, false, func(connecting context.Context, connect []string) error {
		command, err := h.StartDebuggee(ctx, driver.Command{
			Argv: slices.Concat(
				[]string{setup.interpreter}, driver.Skip(l.Runtime, 1), connect, []string{"--wait-for-client"}, target, l.Args),
			Dir: l.Dir, Env: append([]string{"PYTHONUNBUFFERED=1"}, l.Env...),
		})
		if err != nil {
			return err
		}
		_, _ = command.Wait(connecting)
		return driver.Errorf("the program ended before the debugger reached it")
	})
}

// Attach has gdb inject debugpy into the process.
func (Debugpy) Attach(ctx context.Context, h driver.Host, p link.Process) (driver.Session, error) {
	setup, err := findPython(ctx, h, driver.Launch{})
	if err != nil {
		return nil, err
	}
	return listenForPython(ctx, h, setup, true, func(_ context.Context, connect []string) error {
		argv := slices.Concat([]string{"python3"}, connect, []string{"--pid", strconv.Itoa(p.PID)})
		// The grace period lets gdb finish. If it were killed halfway, it would leave the process broken.
		command := driver.Command{Argv: argv, Dir: "/", Grace: driver.Timeout}
		_, err := h.Run(ctx, command, "")
		return err
	})
}

// listenForPython starts an adapter. Once the adapter listens, connectProgram is called with the interpreter's arguments
// that connect to it. That call's context ends when the program has connected, and an error before then fails the start.
func listenForPython(
	ctx context.Context, h driver.Host, setup pythonSetup, attached bool, connectProgram func(context.Context, []string) error,
) (driver.Session, error) {
	connecting, stopConnecting := context.WithCancelCause(ctx)
	defer stopConnecting(nil)
	var once sync.Once
	shared := &sharedAdapter{redirect: attached}
	// The adapter may report a child before startAdapter returns. This reference keeps such a child from being the
	// last session, and so from calling shared.stop before it is set.
	release := shared.acquire()
	d := shared.dialect()
	d.onEvent = func(s *session, name string, body []byte) {
		shared.onEvent(s, name, body)
		if name != "debugpyWaitingForServer" {
			return
		}
		address := fmt.Sprint("127.0.0.1:", decodeBody[struct{ Port int }](body).Port)
		once.Do(func() {
			go func() {
				if err := connectProgram(connecting, []string{"-Xfrozen_modules=off", setup.debugpy, "--connect", address}); err != nil {
					stopConnecting(err)
				}
			}()
		})
	}
	s, err := startAdapter(ctx, h, []string{"python3", "-I", "-c", adapterScript, setup.debugpy + "/adapter"}, d)
	if err != nil {
		return nil, err
	}
	shared.stop = s.disconnect
	s.disconnect = release
	args := shared.arguments()
	args["listen"] = arguments{"host": "127.0.0.1", "port": 0}
	if err := s.initialize(connecting, "python", "attach", args); err != nil {
		return nil, cmp.Or(context.Cause(connecting), err)
	}
	return &debugpy{session: s}, nil
}

// sharedAdapter counts the sessions of a program and its children. They share one adapter, which stops with the last session.
type sharedAdapter struct {
	redirect bool
	sessions atomic.Int32
	stop     func()
}

func (f *sharedAdapter) acquire() (release func()) {
	f.sessions.Add(1)
	return sync.OnceFunc(func() {
		if f.sessions.Add(-1) == 0 {
			f.stop()
		}
	})
}

func (f *sharedAdapter) arguments() arguments {
	return arguments{
		"redirectOutput": f.redirect, "justMyCode": true, "showReturnValue": true,
		"variablePresentation": arguments{"special": "hide", "function": "hide", "class": "hide", "protected": "inline"},
	}
}

func (f *sharedAdapter) dialect() dialect {
	return dialect{onEvent: f.onEvent, filterStop: filterPythonStop, completeValue: completePythonString}
}

func (f *sharedAdapter) onEvent(s *session, name string, body []byte) {
	if name != "debugpyAttach" {
		return
	}
	child := decodeBody[struct {
		SubProcessID int
		Connect      struct{ Port int }
	}](body)
	s.host.Child(child.SubProcessID, "python", func(ctx context.Context, h driver.Host) (driver.Session, error) {
		conn, err := h.Dial(ctx, child.Connect.Port)
		if err != nil {
			return nil, err
		}
		release := f.acquire()
		s := newSession(ctx, h, "debugpy", conn, conn, func() {
			_ = conn.Close()
			release()
		}, f.dialect())
		args := f.arguments()
		args["subProcessId"], args["connect"] = child.SubProcessID, arguments{"host": "127.0.0.1", "port": child.Connect.Port}
		return &debugpy{session: s}, s.initialize(ctx, "python", "attach", args)
	})
}

type debugpy struct {
	*session
	// followsChildren is the last value that setFollowChildren sent to the program.
	followsChildren atomic.Pointer[bool]
}

// callHelper calls a function of helperScript. With noFrame, debugpy returns no result.
func (d *debugpy) callHelper(ctx context.Context, frame int, call string) (string, error) {
	code := fmt.Sprintf(`(lambda b, names: b.exec(%q, names) or b.eval(%q, names))(__import__("builtins"), {})`, helperScript, call)
	v, err := d.evaluate(ctx, frame, code, "clipboard")
	return v.Value, err
}

func (d *debugpy) setFollowChildren(ctx context.Context, children bool) error {
	if old := d.followsChildren.Swap(&children); old != nil && *old == children {
		return nil
	}
	call := "prepare(False)"
	if children {
		call = "prepare(True)"
	}
	_, err := d.callHelper(ctx, noFrame, call)
	return err
}

func (d *debugpy) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.BreakpointStatus, error) {
	if err := d.setFollowChildren(ctx, settings.AutoAttach); err != nil {
		return nil, err
	}
	// debugpy knows a function only by its unqualified name.
	settings.Breakpoints = slices.Clone(settings.Breakpoints)
	for i, b := range settings.Breakpoints {
		settings.Breakpoints[i].Function = b.Function[strings.LastIndex(b.Function, ".")+1:]
		if strings.Contains(b.Log, "{") {
			settings.Breakpoints[i].Log = escapePercent(b.Log)
		}
	}
	return d.session.Configure(ctx, settings)
}

func (d *debugpy) Tasks(ctx context.Context, stopped int) (tasks []protocol.DebugTask, err error) {
	top, err := d.stack(ctx, stopped, 0, 1)
	if err != nil || len(top) == 0 {
		return nil, err
	}
	text, err := d.callHelper(ctx, top[0].Id, "tasks()")
	if err == nil {
		data, _ := hex.DecodeString(strings.Trim(text, "'"))
		err = driver.Decode(data, &tasks)
	}
	return tasks, err
}

func (d *debugpy) Close(ctx context.Context, kill bool) {
	if !kill && !d.ended.Load() {
		ctx, cancel := context.WithTimeout(ctx, driver.AdapterGrace)
		defer cancel()
		_ = d.setFollowChildren(ctx, false)
	}
	d.session.Close(ctx, kill)
}

// filterPythonStop does not count sys.exit as an exception.
func filterPythonStop(_ context.Context, _ *session, _ *driver.Stop, event godap.StoppedEventBody) bool {
	return event.Reason != driver.AtException || !strings.HasPrefix(event.Text, "SystemExit")
}

// maxPythonText is in characters. Each character may take 12 bytes of a response.
const maxPythonText = 1 << 20

// debugpyFrames matches debugpy's own frames in a traceback, which would bury the error.
var debugpyFrames = regexp.MustCompile(`(?m)^  File "[^"\n]*/debugpy/.*\n(?:    .*\n)*`)

// callFreeExpression matches an expression that has only names, attributes and literal indexes.
var callFreeExpression = regexp.MustCompile(`^\w+(\.\w+|\[\d+\]|\['[\w .-]*'\])*$`)

// completePythonString lets a caller fetch the full text of a string whose middle debugpy has left out.
func completePythonString(s *session, frame int, v godap.Variable, into *driver.Value) {
	shortened := (v.Type == "str" || v.Type == "bytes") && strings.Contains(v.Value, "...") && len(v.Value) > 1000
	if shortened && callFreeExpression.MatchString(v.EvaluateName) {
		into.FullText = func(ctx context.Context) (string, error) {
			whole, err := s.evaluate(ctx, frame, fmt.Sprintf("%s[:%d]", v.EvaluateName, maxPythonText), "clipboard")
			return whole.Value, err
		}
	}
}
