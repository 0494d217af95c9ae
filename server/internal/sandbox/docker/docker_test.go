package docker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/client"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/proxy"
	"github.com/carrel-dev/carrel/server/internal/store"
)

func TestLifecycle(t *testing.T) {
	s, ctx := newSite(t, "socket", nil), t.Context()
	req := s.request()
	made, err := s.Create(ctx, req)
	check(t, err)
	wantState := func(want sandbox.State) {
		t.Helper()
		got, err := s.Inspect(ctx, made.ID)
		if want.Image = got.Image; err != nil || got != want || !strings.HasPrefix(got.Image, "sha256:") {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
	wantState(sandbox.State{})
	check(t, s.Start(ctx, made.ID))

	listener, err := unixsock.Listen(made.LinkAddress, 0o666)
	check(t, err)
	defer listener.Close()
	const dial = `python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("/run/carrel/link.sock")' && echo connected`
	if got := s.sh(made.ID, "echo kept > ~/file; "+dial); got != "connected" {
		t.Errorf("the link's socket: %s", got)
	}

	s.stopProxy()
	_, err = s.Inspect(ctx, made.ID)
	wantError(t, err, `start "carrel socket-proxy"`)
	s.startProxy()
	wantState(sandbox.State{Running: true})
	if used, err := s.CPUTime(ctx, made.ID); err != nil || used <= 0 {
		t.Errorf("used %s, %v", used, err)
	}

	s.api(func(ctx context.Context, api *client.Client) {
		stats, err := api.ContainerStats(ctx, made.ID, true)
		check(t, err)
		defer stats.Body.Close()
		var first container.StatsResponse
		check(t, json.NewDecoder(stats.Body).Decode(&first))
		if first.MemoryStats.Limit != uint64(req.Memory) || first.PidsStats.Limit != 64 {
			t.Errorf("limits of %d bytes and %d processes", first.MemoryStats.Limit, first.PidsStats.Limit)
		}
		check(t, api.ContainerPause(ctx, made.ID))
		_, err = s.relay(ctx, made.ID)
		wantError(t, err, "paused")
		check(t, api.ContainerUnpause(ctx, made.ID))

		exited, failed := api.ContainerWait(ctx, made.ID, container.WaitConditionNextExit)
		// The proxy has no route to stop a container, so this goes straight to the engine.
		engine, err := client.NewClientWithOpts(client.WithHost(s.proxy.DockerHost), client.WithAPIVersionNegotiation())
		check(t, err)
		defer engine.Close()
		check(t, engine.ContainerStop(ctx, made.ID, container.StopOptions{Timeout: new(60)}))
		select {
		case exit := <-exited:
			wantState(sandbox.State{ExitCode: int(exit.StatusCode)})
		case err := <-failed:
			t.Fatal(err)
		}
	})
	wantState(sandbox.State{ExitCode: 137})
	if used, err := s.CPUTime(ctx, made.ID); err != nil || used != 0 {
		t.Errorf("a stopped container used %s, %v", used, err)
	}

	check(t, s.Remove(ctx, made.ID))
	check(t, s.Remove(ctx, made.ID))
	_, inspectErr := s.Inspect(ctx, made.ID)
	_, statsErr := s.CPUTime(ctx, made.ID)
	_, relayErr := s.relay(ctx, made.ID)
	for _, err := range []error{inspectErr, statsErr, relayErr, s.Start(ctx, made.ID)} {
		if !errors.Is(err, sandbox.ErrGone) {
			t.Errorf("got %v, want ErrGone", err)
		}
	}
	if _, err := os.Lstat(filepath.Dir(made.LinkAddress)); err == nil {
		t.Error("the link folder is left")
	}
	if got := s.sh(s.run(s.request()).ID, "cat ~/file"); got != "kept" {
		t.Errorf("the next sandbox's home holds %q", got)
	}
}

func TestHardeningFromInside(t *testing.T) {
	s := newSite(t, "socket", nil)
	made := s.run(s.request())
	user := fmt.Sprintf("%d:%d", s.policy.UID, s.policy.GID)
	const privileges = "CapEff: 0000000000000000 CapBnd: 0000000000000001 NoNewPrivs: 1 Seccomp: 2"
	for script, want := range map[string]string{
		`echo $(id -u):$(id -G) $HOME $PWD`:                                                 user + " /home/carrel /",
		`echo $(grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/1/status)`:             privileges,
		`ls /sys/class/net; getent hosts $(hostname) | head -c 9`:                           "lo\n127.0.0.1",
		`for p in / /run/carrel /usr/local/bin/carrel; do touch $p; done 2>&1 | grep -c .`:  "3",
		`echo $(awk '$4 ~ /^ro/ && $2 ~ /^\/$|carrel/ {print $2}' /proc/mounts | sort)`:     "/ /run/carrel /usr/local/bin/carrel",
		`cp /bin/true /tmp/t && /tmp/t && touch /workspace/f ~/f /dev/shm/f && echo usable`: "usable",
		`echo $(stat -f -c '%b %S %c' /tmp /dev/shm | awk '{print $1*$2/1048576, $3}')`:     "48 6144 8 1024",
		`echo $(ulimit -Hc) $(cat /proc/sys/kernel/shm_rmid_forced)`:                        "0 1",
	} {
		if got := s.sh(made.ID, script); got != want {
			t.Errorf("%s\n got %q\nwant %q", script, got, want)
		}
	}
}

func TestAnEphemeralHomeAndAFolderOfTheUsers(t *testing.T) {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	check(t, os.Chmod(folder, 0o755))
	check(t, os.WriteFile(filepath.Join(folder, "note"), []byte("mine"), 0o644))
	s := newSite(t, "exec", func(o *proxy.Options) {
		o.Policy.EphemeralHome = true
		o.AllowFolder = func(path string) bool { return path == folder }
	})
	req := s.request()
	req.Workspace = store.WorkspaceRef(folder)
	made := s.run(req)
	got := s.sh(made.ID, `cp /bin/true ~ && ~/true && echo $(cat /workspace/note) $(stat -f -c %T ~) $(grep -c /run/carrel /proc/mounts)`)
	if got != "mine tmpfs 0" || made.LinkAddress != "" {
		t.Errorf("got %q, and the socket %q", got, made.LinkAddress)
	}
}

func TestRelayIsAConn(t *testing.T) {
	s := newSite(t, "exec", nil)
	made := s.run(s.request())
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := s.relay(ctx, made.ID)
	cancel() // bounds only the making
	check(t, err)
	defer conn.Close()

	check(t, conn.SetReadDeadline(time.Now()))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v at the deadline", err)
	}
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	fmt.Fprintln(conn, "echo noise >&2; printf '>'; exec cat")
	_, err = io.ReadFull(conn, make([]byte, 1))
	check(t, err)

	sent, echoed := make([]byte, 4<<20), make([]byte, 4<<20)
	rand.Read(sent)
	copy(sent, "\x10\x11") // Docker's keys for detaching
	go func() { _, _ = conn.Write(sent) }()
	_, err = io.ReadFull(conn, echoed)
	check(t, err)
	if !bytes.Equal(sent, echoed) {
		t.Error("the bytes changed on the way")
	}
	check(t, s.Remove(t.Context(), made.ID))
	if _, err := conn.Read(echoed); !errors.Is(err, io.EOF) {
		t.Errorf("got %v once the container was gone", err)
	}
}

func TestInstallationsDoNotSeeEachOther(t *testing.T) {
	mine, theirs, ctx := newSite(t, "auto", nil), newSite(t, "auto", nil), t.Context()
	foreign := theirs.run(theirs.request()).ID
	own := mine.run(mine.request()).ID

	if ids, err := mine.List(ctx); err != nil || !slices.Equal(ids, []string{own}) {
		t.Errorf("listed %v, %v", ids, err)
	}
	_, inspectErr := mine.Inspect(ctx, foreign)
	_, relayErr := mine.relay(ctx, foreign)
	for _, err := range []error{inspectErr, relayErr, mine.Start(ctx, foreign), mine.Remove(ctx, foreign)} {
		if !errors.Is(err, ErrRefused) {
			t.Errorf("got %v, want ErrRefused", err)
		}
	}
	mine.api(func(ctx context.Context, api *client.Client) {
		messages, failed := api.Events(ctx, events.ListOptions{Since: "0"})
		select {
		case message := <-messages:
			t.Errorf("saw %+v", message)
		case err := <-failed:
			wantError(t, err, "not on the list")
		}
	})
}

func TestTheCapAndConcurrentRemoves(t *testing.T) {
	s := newSite(t, "auto", nil)
	running := s.run(s.request())
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if _, err := s.Create(t.Context(), s.request()); err != nil {
				wantError(t, err, "the socket proxy refused: the cap of 3 containers is reached")
			}
		})
	}
	all.Wait()
	if ids, err := s.List(t.Context()); err != nil || len(ids) != 3 {
		t.Fatalf("listed %v, %v", ids, err)
	}
	for range 4 {
		all.Go(func() {
			err := s.Remove(t.Context(), running.ID)
			if _, after := s.Inspect(t.Context(), running.ID); err != nil || !errors.Is(after, sandbox.ErrGone) {
				t.Errorf("remove gave %v, then inspect gave %v", err, after)
			}
		})
	}
	all.Wait()
	_, err := s.Create(t.Context(), s.request())
	check(t, err)
}

func TestErrorsSayWhatToDo(t *testing.T) {
	for want, change := range map[string]func(*proxy.Options){
		"carrel image build":     func(o *proxy.Options) { o.Policy.Image = "carrel-no-such-image:latest" },
		"same version of carrel": func(o *proxy.Options) { o.Guest = []byte("another guest") },
		"unset sandbox.runtime":  func(o *proxy.Options) { o.Policy.Runtime = "no-such-runtime" },
	} {
		s := newSite(t, "auto", change)
		_, err := s.Create(t.Context(), s.request())
		wantError(t, err, want)
		if errors.Is(err, sandbox.ErrGone) || strings.Contains(fmt.Sprint(err), "response from daemon") {
			t.Errorf("got %v", err)
		}
	}

	s := newSite(t, "auto", nil)
	engine := s.proxy.DockerHost
	for _, s.proxy.DockerHost = range []string{"unix://" + filepath.Join(t.TempDir(), "none.sock"), engine} {
		s.stopProxy()
		s.startProxy()
		if _, err := s.List(t.Context()); s.proxy.DockerHost == engine {
			check(t, err)
		} else {
			wantError(t, err, "the Docker engine does not answer")
		}
	}
}
