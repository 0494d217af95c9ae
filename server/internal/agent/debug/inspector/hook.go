package inspector

import (
	"context"
	_ "embed"
	"fmt"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
)

//go:embed hook.cjs
var hook string

// The hook's file is never removed, because a program that has it in NODE_OPTIONS may outlive its debugger.
const (
	hookFile   = driver.ScratchDir + "/hook.cjs"
	hookOption = " --require " + hookFile
)

// hookPipe is a named pipe on which the hook announces new programs. Once it is closed, programs start with no debugger.
type hookPipe struct {
	*driver.Process
	path string
}

type announcement struct {
	pid     int
	address string
}

// hookPipeScript takes the hook's file, the hook's text and the pipe's path. It prints a line once it is reading the pipe.
const hookPipeScript = `mkdir -p "${1%/*}" && printf %s "$2" >"$3" && mv "$3" "$1" && mkfifo "$3" && exec 3<>"$3" || exit
cat <&3 &
echo; read -r _; rm -f "$3"; kill $!`

func openHookPipe(ctx context.Context, s driver.Sandbox, onAnnounce func(announcement)) (*hookPipe, error) {
	var stderr driver.Tail
	pipe, open := driver.ScratchDir+"/"+ids.New(), make(chan struct{})
	opened := sync.OnceFunc(func() { close(open) })
	p, err := s.Start(ctx, driver.Command{
		Argv: []string{"sh", "-c", hookPipeScript, "sh", hookFile, hook, pipe}, Grace: driver.AdapterGrace, Stderr: stderr.Add,
		Stdout: driver.SplitLines(200, func(line []byte) {
			var a announcement
			if _, err := fmt.Sscan(string(line), &a.pid, &a.address); err == nil {
				onAnnounce(a)
			}
			opened()
		}),
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-open:
		return &hookPipe{p, pipe}, nil
	case <-p.Done():
		return nil, driver.Errorf("the debugger cannot keep its files in %s: %s", driver.ScratchDir, stderr.String())
	}
}

// command wraps a command line, so that its Node.js program announces itself on the pipe.
func (d *hookPipe) command(argv []string) []string {
	const script = `export CARREL_DEBUG_PIPE="$1" NODE_OPTIONS="$NODE_OPTIONS$2"; shift 2; exec "$@"`
	return append([]string{"sh", "-c", script, "sh", d.path, hookOption}, argv...)
}

// childEnvScript returns JavaScript that makes a program's children announce themselves on the pipe, or with nil stop doing so.
func childEnvScript(d *hookPipe) string {
	const code = `((env, option, pipe) => {
  const others = (env.NODE_OPTIONS ?? "").replaceAll(option, "");
  for (const [name, value] of [["NODE_OPTIONS", pipe ? others + option : others], ["CARREL_DEBUG_PIPE", pipe]])
    if (value) env[name] = value; else delete env[name];
})(process.env, %s, %s)`
	if d == nil {
		d = &hookPipe{}
	}
	return fmt.Sprintf(code, quote(hookOption), quote(d.path))
}

// setFollowChildren opens or closes the pipe for the program's children. The caller must hold s.configMu.
func (s *session) setFollowChildren(ctx context.Context, children bool) (err error) {
	if s.childEnvSet && children == (s.childPipe != nil) {
		return nil
	}
	s.childEnvSet = true
	if children {
		s.childPipe, err = openHookPipe(s.lifetime, s.host.Sandbox, func(a announcement) {
			s.host.Child(a.pid, "node", func(ctx context.Context, h driver.Host) (driver.Session, error) {
				return connect(ctx, h, a.address, attachMode{ownsInspector: true, attached: s.attached})
			})
		})
		if err != nil {
			return err
		}
	} else if s.childPipe != nil {
		s.childPipe.Close()
		s.childPipe = nil
	}
	return s.call(ctx, "Runtime.evaluate", internalEval(childEnvScript(s.childPipe)), nil)
}
