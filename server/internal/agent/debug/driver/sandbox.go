package driver

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// Workspace is the project's folder in a sandbox. ScratchDir is where debuggers keep their files.
	Workspace  = "/workspace"
	ScratchDir = "/tmp/.carrel/debug"
	// Timeout is how long a guest or a debugger has to answer.
	Timeout = 30 * time.Second
	// MaxSource bounds a source file that is read.
	MaxSource = 16 << 20
)

// Sandbox is where programs and their debuggers run.
type Sandbox struct{ Link *link.Link }

// Guest returns a client on the sandbox's link.
func (s Sandbox) Guest() guestclient.Client { return guestclient.On(s.Link) }

// Run runs a command to its end, and returns its standard output. If the command fails, the error holds the end
// of its standard error.
func (s Sandbox) Run(ctx context.Context, c Command, input string) (string, error) {
	var out, stderr Tail
	out.Limit, c.Stdout, c.Stderr = MaxMessage, out.Add, stderr.Add
	p, err := s.Start(ctx, c)
	if err != nil {
		return "", err
	}
	defer p.Close()
	_, _ = p.Write([]byte(input)) // If the command did not read its input, its exit code reports the failure.
	p.EndInput()
	code, err := p.Wait(ctx)
	if err != nil {
		return "", err
	}
	if code != 0 {
		return "", Errorf("%s ended with exit code %d: %s", c.Argv[0], code, strings.TrimSpace(stderr.String()))
	}
	return out.String(), nil
}

// GuestCommand returns the command line for a subcommand of link.DebugCommand.
func GuestCommand(args ...string) []string { return slices.Concat(link.DebugCommand, args) }

// ListProcesses lists the sandbox's processes. Given a pid, it lists only that process, in more detail.
func (s Sandbox) ListProcesses(ctx context.Context, pid ...int) ([]link.Process, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	argv := GuestCommand("ps")
	for _, one := range pid {
		argv = append(argv, strconv.Itoa(one))
	}
	text, err := s.Run(ctx, Command{Argv: argv}, "")
	if err != nil {
		return nil, err
	}
	return ParseProcessList([]byte(text))
}

// ParseProcessList decodes and validates a list of processes that the sandbox printed.
func ParseProcessList(text []byte) ([]link.Process, error) {
	var list link.ProcessList
	if Decode(text, &list) != nil || schema.Check(list) != nil {
		return nil, guestclient.ErrProtocol
	}
	return list.Processes, nil
}

// InspectProcess returns the details of one process.
func (s Sandbox) InspectProcess(ctx context.Context, pid int) (link.Process, error) {
	found, err := s.ListProcesses(ctx, pid)
	if err != nil {
		return link.Process{}, err
	}
	if len(found) == 0 {
		return link.Process{}, protocol.Errorf(protocol.CodeNotFound,
			"there is no process %d of yours in the sandbox: see list_processes", pid)
	}
	return found[0], nil
}

// Dial connects to a port of the sandbox's own loopback, until ctx ends.
func (s Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, guestclient.ErrProtocol
	}
	connecting, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	conn, err := s.Guest().Dial(connecting, uint16(port))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	context.AfterFunc(conn.Context(), func() { stop() })
	return conn, nil
}

// Relative makes a path relative to the project's folder, and reports whether the path is inside that folder.
func Relative(path string) (string, bool) { return strings.CutPrefix(path, Workspace+"/") }

func errOutsideProject(path string) error {
	return protocol.Errorf(protocol.CodeOutside, "%.300q is outside the project", path)
}

// Stat describes a file of the project.
func (s Sandbox) Stat(ctx context.Context, path string) (info protocol.FileInfo, err error) {
	relative, inside := Relative(path + "/")
	if !inside {
		return info, errOutsideProject(path)
	}
	return guestclient.Call(ctx, s.Guest(), link.StatFile{Path: strings.TrimSuffix(relative, "/")}, Timeout)
}

// Read returns the text of a file of the project.
func (s Sandbox) Read(ctx context.Context, path string) (string, error) {
	relative, inside := Relative(path)
	if !inside {
		return "", errOutsideProject(path)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, content, err := s.Guest().ReadFile(ctx, relative, Timeout)
	if err != nil {
		return "", err
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, MaxSource+1))
	if len(text) > MaxSource {
		return "", protocol.Errorf(protocol.CodeTooLarge, "%.300q is over the limit of %d MiB", relative, MaxSource>>20)
	}
	return strings.TrimPrefix(string(text), "\uFEFF"), err
}

// Errorf returns an error that the caller may see. Its message is truncated to fit in a reply.
func Errorf(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeUnavailable, "%s", protocol.Clip(fmt.Sprintf(format, args...), 4000))
}
