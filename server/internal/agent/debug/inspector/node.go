package inspector

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Node is the driver.Language of one sandbox.
type Node struct {
	// defaultPortMu is held during an attach, because only one process at a time can listen on defaultPort.
	defaultPortMu sync.Mutex
}

// defaultPort is the port on which SIGUSR1 opens the inspector.
const defaultPort = 9229

// inspectorMessages matches the lines that the inspector adds to a program's standard error.
var inspectorMessages = regexp.MustCompile(`(Debugger (listening|ending) on ws://\S+|For help, see: https://nodejs\.org/\S+` +
	`|Debugger attached\.|Waiting for the debugger to disconnect\.\.\.)\n`)

// Launch implements driver.Language.
func (*Node) Launch(ctx context.Context, h driver.Host, l driver.Launch) (driver.Session, error) {
	argv := slices.Clone(l.Runtime)
	if len(argv) == 0 {
		argv = append([]string{"node"}, loaderFor(ctx, h.Sandbox, l.Program)...)
	}
	if l.Test != "" {
		argv = append(argv, "--test-name-pattern=^"+regexp.QuoteMeta(l.Test)+"$")
	}
	announced := make(chan announcement, 1)
	pipe, err := openHookPipe(ctx, h.Sandbox, func(a announcement) { driver.TrySend(announced, a) })
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	command, err := h.StartDebuggee(ctx, driver.Command{
		Argv: pipe.command(slices.Concat(argv, []string{l.Program}, l.Args)), Dir: l.Dir, Env: l.Env,
		Stderr: func(b []byte) { h.Output(string(inspectorMessages.ReplaceAll(b, nil))) },
	})
	if err != nil {
		return nil, err
	}
	select {
	case a := <-announced:
		h.SetPID(a.pid)
		return connect(ctx, h, a.address, attachMode{ownsInspector: true})
	case <-command.Done():
		return nil, driver.Errorf("the program ended before the debugger reached it")
	case <-time.After(driver.Timeout):
		return nil, driver.Errorf("%s did not start Node.js in time", argv[0])
	}
}

// loaderFor returns Node's options to run TypeScript with tsx, if the project has tsx.
func loaderFor(ctx context.Context, s driver.Sandbox, program string) []string {
	if slices.Contains([]string{".ts", ".mts", ".cts", ".tsx", ".jsx"}, path.Ext(program)) {
		for dir := path.Dir(program); dir != "/"; dir = path.Dir(dir) {
			if _, err := s.Stat(ctx, dir+"/node_modules/tsx/dist/loader.mjs"); err == nil {
				return []string{"--import", dir + "/node_modules/tsx/dist/loader.mjs"}
			}
		}
	}
	return nil
}

// Attach sends SIGUSR1 to open the process's inspector, unless the inspector is open already.
func (n *Node) Attach(ctx context.Context, h driver.Host, p link.Process) (driver.Session, error) {
	n.defaultPortMu.Lock()
	defer n.defaultPortMu.Unlock()
	if slices.Contains(p.Ports, defaultPort) {
		if address := discover(ctx, h.Sandbox, defaultPort); address != "" {
			return connect(ctx, h, address, attachMode{attached: true})
		}
	}
	if !p.CatchesUSR1 {
		return nil, protocol.Errorf(protocol.CodeInvalid,
			"process %d does not catch SIGUSR1, which would end it: it is not Node.js, or has that signal switched off", p.PID)
	}
	if _, err := h.Run(ctx, driver.Command{Argv: []string{"sh", "-c", "kill -USR1 " + strconv.Itoa(p.PID)}}, ""); err != nil {
		return nil, err
	}
	port, address := awaitInspector(ctx, h.Sandbox, p)
	if port == defaultPort {
		if err := moveToFreePort(ctx, h.Sandbox, address); err != nil {
			return nil, err
		}
		p.Ports = append(p.Ports, port)
		_, address = awaitInspector(ctx, h.Sandbox, p)
	}
	if address != "" {
		return connect(ctx, h, address, attachMode{attached: true, ownsInspector: true})
	}
	for _, port := range p.Ports[:min(len(p.Ports), 8)] {
		if address := discover(ctx, h.Sandbox, port); address != "" {
			return connect(ctx, h, address, attachMode{attached: true})
		}
	}
	return nil, driver.Errorf(
		"process %d did not open its inspector: it has its own use for SIGUSR1, or another program has port %d", p.PID, defaultPort)
}

// awaitInspector waits for an inspector on a port that the process did not have before.
func awaitInspector(ctx context.Context, s driver.Sandbox, before link.Process) (port int, address string) {
	for deadline := time.Now().Add(4 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		now, err := s.InspectProcess(ctx, before.PID)
		if err != nil {
			break
		}
		for _, port := range now.Ports {
			if !slices.Contains(before.Ports, port) {
				if address := discover(ctx, s, port); address != "" {
					return port, address
				}
			}
		}
	}
	return 0, ""
}

// moveToFreePort reopens an inspector on another port, which frees defaultPort for the next process.
func moveToFreePort(ctx context.Context, s driver.Sandbox, address string) error {
	ctx, cancel := context.WithTimeout(ctx, driver.Timeout)
	defer cancel()
	c, err := dial(ctx, s, address)
	if err != nil {
		return err
	}
	c.send("Runtime.evaluate", internalEval(`(i => { i.close(); i.open(0, "127.0.0.1") })(require("node:inspector"))`))
	c.read(func(string, []byte) {})
	return nil
}
