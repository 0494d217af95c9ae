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
	// Workspace is where a sandbox has its project, and Scratch where debuggers keep files.
	Workspace = "/workspace"
	Scratch   = "/tmp/.carrel/debug"
	// Timeout is how long a guest or a debugger has to answer.
	Timeout = 30 * time.Second
	// MaxSource bounds a source file that is read.
	MaxSource = 16 << 20
)

// Sandbox is where programs and their debuggers run.
type Sandbox struct{ Link *link.Link }

// Guest returns a client on the sandbox's link.
func (s Sandbox) Guest() guestclient.Client { return guestclient.On(s.Link) }

// Run runs a command to its end, and returns its standard output. If it fails, the
// error holds the end of what it said.
func (s Sandbox) Run(ctx context.Context, c Command, input string) (string, error) {
	var out, said Tail
	out.Limit, c.Stdout, c.Stderr = MaxMessage, out.Add, said.Add
	p, err := s.Start(ctx, c)
	if err != nil {
		return "", err
	}
	defer p.Close()
	_, _ = p.Write([]byte(input)) // A command that took none says why itself.
	p.EndInput()
	if code, err := p.Wait(ctx); err != nil {
		return "", err
	} else if code != 0 {
		return "", Failure("%s ended with exit code %d: %s", c.Argv[0], code, strings.TrimSpace(said.String()))
	}
	return out.String(), nil
}

// Aid is a command of link.DebugAid.
func Aid(args ...string) []string { return slices.Concat(link.DebugCommand, args) }

// Census lists the sandbox's processes, or with a pid only that one, examined closely.
func (s Sandbox) Census(ctx context.Context, pid ...int) ([]link.Process, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	argv := Aid("ps")
	for _, one := range pid {
		argv = append(argv, strconv.Itoa(one))
	}
	text, err := s.Run(ctx, Command{Argv: argv}, "")
	if err != nil {
		return nil, err
	}
	return ParseCensus([]byte(text))
}

// ParseCensus reads one as the sandbox prints it.
func ParseCensus(text []byte) ([]link.Process, error) {
	var census link.ProcessList
	if Decode(text, &census) != nil || schema.Check(census) != nil {
		return nil, guestclient.ErrProtocol
	}
	return census.Processes, nil
}

// Examine looks closely at one process.
func (s Sandbox) Examine(ctx context.Context, pid int) (link.Process, error) {
	found, err := s.Census(ctx, pid)
	if err != nil {
		return link.Process{}, err
	} else if len(found) == 0 {
		return link.Process{}, protocol.Errorf(protocol.CodeNotFound, "there is no process %d of yours in the sandbox: see list_processes", pid)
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

// Relative returns a path from the project's folder, if it is in that.
func Relative(path string) (string, bool) { return strings.CutPrefix(path, Workspace+"/") }

func outside(path string) error {
	return protocol.Errorf(protocol.CodeOutside, "%.300q is outside the project", path)
}

// Stat describes a file of the project.
func (s Sandbox) Stat(ctx context.Context, path string) (info protocol.FileInfo, err error) {
	relative, inside := Relative(path + "/")
	if !inside {
		return info, outside(path)
	}
	return guestclient.Call(ctx, s.Guest(), link.StatFile{Path: strings.TrimSuffix(relative, "/")}, Timeout)
}

// Read returns the text of a file of the project.
func (s Sandbox) Read(ctx context.Context, path string) (string, error) {
	relative, inside := Relative(path)
	if !inside {
		return "", outside(path)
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

// Failure is an error that the caller may see. It is cut to a length that fits a reply.
func Failure(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeUnavailable, "%s", protocol.Clip(fmt.Sprintf(format, args...), 4000))
}
