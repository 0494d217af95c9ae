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

// The hook's file stays, for a program that has it in NODE_OPTIONS may outlive its debugger.
const (
	hookFile   = driver.Scratch + "/hook.cjs"
	hookOption = " --require " + hookFile
)

// door is a pipe at which the hook announces programs. Once it is closed they pass by.
type door struct {
	*driver.Process
	pipe string
}

type arrival struct {
	pid     int
	address string
}

// doorScript takes the hook's file and text, and the pipe. It prints a line once it listens.
const doorScript = `mkdir -p "${1%/*}" && printf %s "$2" >"$3" && mv "$3" "$1" && mkfifo "$3" && exec 3<>"$3" || exit
cat <&3 &
echo; read -r _; rm -f "$3"; kill $!`

func openDoor(ctx context.Context, s driver.Sandbox, arrive func(arrival)) (*door, error) {
	var said driver.Tail
	pipe, open := driver.Scratch+"/"+ids.New(), make(chan struct{})
	opened := sync.OnceFunc(func() { close(open) })
	p, err := s.Start(ctx, driver.Command{
		Argv: []string{"sh", "-c", doorScript, "sh", hookFile, hook, pipe}, Grace: driver.AdapterGrace, Stderr: said.Add,
		Stdout: driver.Lines(200, func(line []byte) {
			var a arrival
			if _, err := fmt.Sscan(string(line), &a.pid, &a.address); err == nil {
				arrive(a)
			}
			opened()
		}),
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-open:
		return &door{p, pipe}, nil
	case <-p.Done():
		return nil, driver.Failure("the debugger cannot keep its files in %s: %s", driver.Scratch, said.String())
	}
}

// command runs a program that comes to the door.
func (d *door) command(argv []string) []string {
	const script = `export CARREL_DEBUG_PIPE="$1" NODE_OPTIONS="$NODE_OPTIONS$2"; shift 2; exec "$@"`
	return append([]string{"sh", "-c", script, "sh", d.pipe, hookOption}, argv...)
}

// sendChildren is the code that sends a program's children to a door, or with nil to none.
func sendChildren(d *door) string {
	const code = `((env, option, pipe) => {
  const others = (env.NODE_OPTIONS ?? "").replaceAll(option, "");
  for (const [name, value] of [["NODE_OPTIONS", pipe ? others + option : others], ["CARREL_DEBUG_PIPE", pipe]])
    if (value) env[name] = value; else delete env[name];
})(process.env, %s, %s)`
	if d == nil {
		d = &door{}
	}
	return fmt.Sprintf(code, quote(hookOption), quote(d.pipe))
}

// follow opens or closes the session's door for children. It needs s.placing.
func (s *session) follow(ctx context.Context, children bool) (err error) {
	if s.told && children == (s.door != nil) {
		return nil
	} else if s.told = true; children {
		s.door, err = openDoor(s.life, s.host.Sandbox, func(a arrival) {
			s.host.Child(a.pid, "node", func(ctx context.Context, h driver.Host) (driver.Session, error) {
				return join(ctx, h, a.address, manner{opened: true, attached: s.attached})
			})
		})
		if err != nil {
			return err
		}
	} else if s.door != nil {
		s.door.Close()
		s.door = nil
	}
	return s.call(ctx, "Runtime.evaluate", ours(sendChildren(s.door)), nil)
}
