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

// Debugpy debugs Python. Its adapter listens, and the program, or code put into it, connects.
type Debugpy struct{}

// inPython is Carrel's code for a program's own interpreter.
//
//go:embed debugpy.py
var inPython string

// findScript prints debugpy's folder, the nearest virtual environment's interpreter, and whether
// that has pytest. The program runs this very debugpy, so its environment needs none.
const findScript = `import importlib.util, os, subprocess, sys
found = importlib.util.find_spec("debugpy") or sys.exit("the image has no debugpy for python3")
folder, wants_test, runtime = sys.argv[1], sys.argv[2], sys.argv[3:]
while not runtime and folder != "/":
    runtime = [p for n in (".venv", "venv") if os.access(p := f"{folder}/{n}/bin/python", os.X_OK)][:1]
    folder = os.path.dirname(folder)
runtime = runtime or ["python3"]
print(os.path.dirname(found.origin), runtime[0], sep="\n")
print(wants_test and subprocess.run([*runtime, "-c", "import pytest"], capture_output=True).returncode == 0)`

// adapterScript lifts the adapter's own limit on a message, past which it would never answer again.
const adapterScript = `import runpy, sys, debugpy.common.messaging as m; m.JsonIOStream.MAX_BODY_SIZE = 2**31 - 1; runpy.run_path(sys.argv.pop(), run_name="__main__")`

type pythonFacts struct {
	debugpy, interpreter string
	pytest               bool
}

func findPython(ctx context.Context, h driver.Host, l driver.Launch) (pythonFacts, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	argv := slices.Concat([]string{"python3", "-I", "-c", findScript, path.Dir(cmp.Or(l.Program, "/")), l.Test}, l.Runtime)
	text, err := h.Run(ctx, driver.Command{Argv: argv, Dir: l.Dir, Env: l.Env}, "")
	lines := strings.Split(text+"\n\n", "\n")
	return pythonFacts{lines[0], lines[1], lines[2] == "True"}, err
}

// Launch implements driver.Language.
func (Debugpy) Launch(ctx context.Context, h driver.Host, l driver.Launch) (driver.Session, error) {
	facts, err := findPython(ctx, h, l)
	if err != nil {
		return nil, err
	}
	target, test := []string{l.Program}, strings.ReplaceAll(l.Test, "::", ".")
	if test != "" && facts.pytest {
		name, _, _ := strings.Cut(test, "[")
		target = []string{"-m", "pytest", "-s", l.Program + "::" + strings.ReplaceAll(name, ".", "::") + test[len(name):]}
	} else if test != "" {
		target = []string{"-m", "unittest", "discover", "-v", "-s", path.Dir(l.Program), "-p", path.Base(l.Program), "-k", "*." + test}
	}
	return listenForPython(ctx, h, facts, false, func(arriving context.Context, connect []string) error {
		command, err := h.Debuggee(ctx, driver.Command{
			Argv: slices.Concat([]string{facts.interpreter}, driver.From(l.Runtime, 1), connect, []string{"--wait-for-client"}, target, l.Args),
			Dir:  l.Dir, Env: append([]string{"PYTHONUNBUFFERED=1"}, l.Env...),
		})
		if err != nil {
			return err
		}
		_, _ = command.Wait(arriving)
		return driver.Failure("the program ended before the debugger reached it")
	})
}

// Attach has gdb put debugpy into the process.
func (Debugpy) Attach(ctx context.Context, h driver.Host, p link.Process) (driver.Session, error) {
	facts, err := findPython(ctx, h, driver.Launch{})
	if err != nil {
		return nil, err
	}
	return listenForPython(ctx, h, facts, true, func(_ context.Context, connect []string) error {
		// Killed halfway, gdb would leave the process broken.
		command := driver.Command{Argv: slices.Concat([]string{"python3"}, connect, []string{"--pid", strconv.Itoa(p.PID)}), Dir: "/", Grace: driver.Timeout}
		_, err := h.Run(ctx, command, "")
		return err
	})
}

// listenForPython starts an adapter. Once that listens, bring is given the interpreter's arguments
// that connect to it. Its context ends when the program has arrived, and its error before then fails the start.
func listenForPython(ctx context.Context, h driver.Host, facts pythonFacts, attached bool, bring func(context.Context, []string) error) (driver.Session, error) {
	arriving, arrived := context.WithCancelCause(ctx)
	defer arrived(nil)
	var once sync.Once
	family := &pythonFamily{redirect: attached}
	d := family.dialect()
	d.event = func(s *session, name string, body []byte) {
		if family.event(s, name, body); name != "debugpyWaitingForServer" {
			return
		}
		address := fmt.Sprint("127.0.0.1:", decoded[struct{ Port int }](body).Port)
		once.Do(func() {
			go func() {
				if err := bring(arriving, []string{"-Xfrozen_modules=off", facts.debugpy, "--connect", address}); err != nil {
					arrived(err)
				}
			}()
		})
	}
	s, err := startAdapter(ctx, h, []string{"python3", "-I", "-c", adapterScript, facts.debugpy + "/adapter"}, d)
	if err != nil {
		return nil, err
	}
	family.end = s.hangUp
	s.hangUp = family.member()
	args := family.arguments()
	args["listen"] = arguments{"host": "127.0.0.1", "port": 0}
	if err := s.begin(arriving, "python", "attach", args); err != nil {
		return nil, cmp.Or(context.Cause(arriving), err)
	}
	return &debugpy{session: s}, nil
}

// pythonFamily is a program and its children. They share one adapter, which ends with the last.
type pythonFamily struct {
	redirect bool
	members  atomic.Int32
	end      func()
}

func (f *pythonFamily) member() (leave func()) {
	f.members.Add(1)
	return sync.OnceFunc(func() {
		if f.members.Add(-1) == 0 {
			f.end()
		}
	})
}

func (f *pythonFamily) arguments() arguments {
	return arguments{
		"redirectOutput": f.redirect, "justMyCode": true, "showReturnValue": true,
		"variablePresentation": arguments{"special": "hide", "function": "hide", "class": "hide", "protected": "inline"},
	}
}

func (f *pythonFamily) dialect() dialect {
	return dialect{event: f.event, keep: keepPythonStop, value: wholePythonString}
}

func (f *pythonFamily) event(s *session, name string, body []byte) {
	if name != "debugpyAttach" {
		return
	}
	child := decoded[struct {
		SubProcessID int
		Connect      struct{ Port int }
	}](body)
	s.host.Child(child.SubProcessID, "python", func(ctx context.Context, h driver.Host) (driver.Session, error) {
		conn, err := h.Dial(ctx, child.Connect.Port)
		if err != nil {
			return nil, err
		}
		leave := f.member()
		s := converse(ctx, h, "debugpy", conn, conn, func() {
			_ = conn.Close()
			leave()
		}, f.dialect())
		args := f.arguments()
		args["subProcessId"], args["connect"] = child.SubProcessID, arguments{"host": "127.0.0.1", "port": child.Connect.Port}
		return &debugpy{session: s}, s.begin(ctx, "python", "attach", args)
	})
}

type debugpy struct {
	*session
	// follows is what the program was last told of its children.
	follows atomic.Pointer[bool]
}

// run calls one of inPython's functions. With noFrame, debugpy gives no result.
func (d *debugpy) run(ctx context.Context, frame int, call string) (string, error) {
	code := fmt.Sprintf(`(lambda b, names: b.exec(%q, names) or b.eval(%q, names))(__import__("builtins"), {})`, inPython, call)
	v, err := d.evaluate(ctx, frame, code, "clipboard")
	return v.Value, err
}

func (d *debugpy) follow(ctx context.Context, children bool) error {
	if old := d.follows.Swap(&children); old != nil && *old == children {
		return nil
	}
	_, err := d.run(ctx, noFrame, map[bool]string{true: "prepare(True)", false: "prepare(False)"}[children])
	return err
}

func (d *debugpy) Configure(ctx context.Context, settings driver.Settings) (map[int]driver.Placement, error) {
	if err := d.follow(ctx, settings.AutoAttach); err != nil {
		return nil, err
	}
	// It knows a function by its bare name.
	settings.Breakpoints = slices.Clone(settings.Breakpoints)
	for i, b := range settings.Breakpoints {
		settings.Breakpoints[i].Function = b.Function[strings.LastIndex(b.Function, ".")+1:]
		if strings.Contains(b.Log, "{") {
			settings.Breakpoints[i].Log = asFormat(b.Log)
		}
	}
	return d.session.Configure(ctx, settings)
}

func (d *debugpy) Tasks(ctx context.Context, stopped int) (tasks []protocol.DebugTask, err error) {
	top, err := d.stack(ctx, stopped, 0, 1)
	if err != nil || len(top) == 0 {
		return nil, err
	}
	text, err := d.run(ctx, top[0].Id, "tasks()")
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
		_ = d.follow(ctx, false)
	}
	d.session.Close(ctx, kill)
}

// keepPythonStop takes sys.exit for no exception.
func keepPythonStop(_ context.Context, _ *session, _ *driver.Stop, event godap.StoppedEventBody) bool {
	return event.Reason != driver.AtException || !strings.HasPrefix(event.Text, "SystemExit")
}

// maxPythonText is in characters, of which each may take 12 bytes of an answer.
const maxPythonText = 1 << 20

// debugpysFrames matches its own part of a traceback, which would bury the error.
var debugpysFrames = regexp.MustCompile(`(?m)^  File "[^"\n]*/debugpy/.*\n(?:    .*\n)*`)

// plainName is a way to a value that names no call.
var plainName = regexp.MustCompile(`^\w+(\.\w+|\[\d+\]|\['[\w .-]*'\])*$`)

// wholePythonString asks again for a string whose middle debugpy has left out.
func wholePythonString(s *session, frame int, v godap.Variable, into *driver.Value) {
	if (v.Type == "str" || v.Type == "bytes") && strings.Contains(v.Value, "...") && len(v.Value) > 1000 && plainName.MatchString(v.EvaluateName) {
		into.Whole = func(ctx context.Context) (string, error) {
			whole, err := s.evaluate(ctx, frame, fmt.Sprintf("%s[:%d]", v.EvaluateName, maxPythonText), "clipboard")
			return whole.Value, err
		}
	}
}
