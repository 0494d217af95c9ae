package securitytests

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// guestFixture is a sandbox whose workspace holds the programs of testdata/guest, with
// a shell, the bystander, that must survive whatever they do.
type guestFixture struct {
	*carrel
	in        sandboxConn
	bystander shell
}

func newGuestFixture(t *testing.T, settings ...string) *guestFixture {
	t.Helper()
	s := &guestFixture{carrel: up(t, settings...)}
	for _, program := range must(filepath.Glob("testdata/guest/*"))(t) {
		copied := filepath.Join(s.project, filepath.Base(program))
		check(t, errors.Join(os.WriteFile(copied, must(os.ReadFile(program))(t), 0o600), os.Chown(copied, sandboxUID(), -1)))
	}
	s.in = s.connect()
	s.bystander = s.in.shell()
	return s
}

func onEachLinkWithGuest(t *testing.T, test func(*testing.T, *guestFixture, string)) {
	for _, link := range []string{"socket", "exec"} {
		t.Run(link, func(t *testing.T) { test(t, newGuestFixture(t, "CARREL_SANDBOX_LINK="+link), link) })
	}
}

// wantShellAlive checks that the bystander answers, with no reconnection.
func (s *guestFixture) wantShellAlive() {
	s.t.Helper()
	mark := strconv.Itoa(len(s.bystander.output.String()))
	s.bystander.typeLine("echo alive-$((" + mark + "))")
	s.bystander.expect("alive-" + mark)
}

// runUntilReleased starts a command that runs until its input ends. release ends the input,
// and waits for the command to succeed.
func (s *guestFixture) runUntilReleased(argv ...string) (output *syncBuffer, release func()) {
	output = &syncBuffer{}
	stdin, end := io.Pipe()
	done := make(chan error, 1)
	ctx := testCtx(s.t)
	go func() {
		result, err := s.in.Exec(ctx, client.Command{Argv: argv, Stdin: stdin, Stdout: output, Stderr: output})
		if err == nil && result.ExitCode != 0 {
			err = errors.New(argv[len(argv)-1] + " failed: " + result.Problem + output.String())
		}
		done <- err
	}()
	return output, func() {
		s.t.Helper()
		check(s.t, errors.Join(end.Close(), <-done))
	}
}

// It runs alone, since its race needs the cores.
func TestGuestSurvivesEverySignal(t *testing.T) {
	s := newGuestFixture(t)
	output, release := s.runUntilReleased("python3", "signals.py")
	eventually(t, "the signals to start", func() bool { return output.String() != "" })
	// A thread blocks signals while it forks, which is when a default action
	// could strike.
	for range 30 {
		s.in.sh("true")
	}
	release()
	if sent := must(strconv.Atoi(strings.Fields(output.String())[1]))(t); sent < 4*64 {
		t.Errorf("only %d signals were sent", sent)
	}
	s.wantShellAlive()
}

func TestGuestSurvivesKillingEverything(t *testing.T) {
	t.Parallel()
	onEachLinkWithGuest(t, func(t *testing.T, s *guestFixture, _ string) {
		started := s.in.sh("cut -d' ' -f22 /proc/1/stat")
		// This also kills the relay of an exec link, which the server replaces.
		s.bystander.typeLine("kill -9 -1; touch killed")
		eventually(t, "the killing", func() bool {
			_, err := os.Stat(filepath.Join(s.project, "killed"))
			return err == nil
		})
		eventually(t, "the link", func() bool {
			_, err := s.in.Exec(testCtx(t), client.Command{Argv: []string{"true"}})
			return err == nil
		})
		s.bystander = s.in.attach(s.bystander.id)
		s.wantShellAlive()
		if now := s.in.sh("cut -d' ' -f22 /proc/1/stat"); now != started || s.session().Container != s.ready.Container {
			t.Error("the guest was replaced")
		}
	})
}

// It runs alone, since its race needs the cores.
func TestGuestSurvivesItsChildrenBeingStopped(t *testing.T) {
	s := newGuestFixture(t)
	output, release := s.runUntilReleased("python3", "-c", `
import os, select, signal, sys
print("started", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    os.kill(-1, signal.SIGSTOP)
os.kill(-1, signal.SIGCONT)`)
	eventually(t, "the stopping to start", func() bool { return output.String() != "" })
	// Some of these are stopped between fork and exec, while the guest waits.
	// The searches meanwhile make it collect garbage, which waits for every thread.
	check(t, os.WriteFile(filepath.Join(s.project, "text"), []byte(strings.Repeat("a\n", 1<<19)), 0o644))
	ctx, stop := context.WithCancel(testCtx(t))
	var searching sync.WaitGroup
	searching.Go(func() {
		for ctx.Err() == nil {
			_, _ = s.api.Files(s.ready.Session).Search(ctx, protocol.Search{Query: "b"})
		}
	})
	defer searching.Wait()
	defer stop()
	for range 40 {
		must(s.in.Exec(testCtx(t), client.Command{Argv: []string{"true"}, Timeout: 20 * time.Millisecond}))(t)
	}
	release()
	s.wantShellAlive()
}

func TestGuestCannotBeTracedOrRead(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t, "CARREL_SANDBOX_LINK=exec")
	for name, pid := range map[string]string{"guest": "1", "relay": s.in.sh("pgrep -xf '.*/carrel relay'")} {
		if open := s.in.sh("python3 trace.py " + pid); open != "" {
			t.Errorf("the %s is open to: %s", name, open)
		}
	}
	if open := s.in.sh("python3 trace.py sibling"); !strings.HasPrefix(open, "ptrace mem environ fd oom") {
		t.Errorf("a process of one's own is open only to: %s", open)
	}
}

func TestGuestCannotBeStarved(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t)
	s.in.sh("gcc -no-pie -o /tmp/starve starve.c")
	got := s.in.run("/tmp/starve")
	if got.stdout != "done\n" {
		t.Errorf("%+v", got)
	}
	t.Log(got.stderr)
	if got := s.in.sh("prlimit --nofile=50 nice -n 5 ionice -c 3 sh -c 'ulimit -n; ionice' | xargs"); got != "50 idle" {
		t.Errorf("limiting one's own command gave %q", got)
	}
	s.wantShellAlive()
}

func TestGuestPassesNothingOfItsOwnToChildren(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t)
	const none = "\t0000000000000000\n"
	// A shell would change these before they could be seen.
	if status := s.in.run("cat", "/proc/self/status").stdout; !strings.Contains(status, "SigBlk:"+none+"SigIgn:"+none) {
		t.Errorf("a child starts with signals blocked or ignored:\n%s", status)
	}
	if files := s.in.run("ls", "/proc/self/fd").stdout; files != "0\n1\n2\n3\n" { // ls has the folder open.
		t.Errorf("a child has the descriptors %q", files)
	}
	scores := strings.Fields(s.in.sh("cat /proc/self/oom_score_adj /proc/$(pgrep -o bash)/oom_score_adj"))
	if scores[0] != "1000" || scores[1] != "1000" {
		t.Errorf("children's OOM scores are %v", scores)
	}
	// Read from outside, when no fork is under way.
	pid := must(s.engine.ContainerInspect(testCtx(t), s.ready.Container))(t).State.Pid
	if own := must(os.ReadFile("/proc/" + strconv.Itoa(pid) + "/oom_score_adj"))(t); string(own) == "1000\n" {
		t.Error("the guest kept the score that it lends to children")
	}
}

func TestGuestReapsZombies(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t)
	orphans := s.in.sh("for i in $(seq 40); do (sleep 600 >/dev/null 2>&1 & echo $!); done | xargs")
	if parents := s.in.sh("ps -o ppid= -p '" + orphans + "' | sort -u"); parents != "1" {
		t.Fatalf("the orphans' parents are %q", parents)
	}
	s.in.sh("kill " + orphans)
	eventually(t, "the orphans to be reaped", func() bool { return s.in.run("ps", "-o", "stat=", "-p", orphans).stdout == "" })
}

func TestGuestSurvivesAFullPIDLimit(t *testing.T) {
	t.Parallel()
	onEachLinkWithGuest(t, func(t *testing.T, s *guestFixture, _ string) {
		threads := s.in.sh("ls /proc/1/task")
		busy := make([]shell, 6)
		for i := range busy {
			busy[i] = s.in.shell()
		}
		output, release := s.runUntilReleased("python3", "fill_pids.py")
		eventually(t, "the limit", func() bool { return output.String() != "" })
		if output.String() != "full\n" {
			t.Fatalf("filling the limit gave %q", output.String())
		}

		_, err := s.in.OpenTerminal(testCtx(t), protocol.OpenTerminal{Cols: 80, Rows: 24})
		refusal := new(protocol.Error)
		if !errors.As(err, &refusal) || refusal.Code != protocol.CodeLimit || !strings.Contains(refusal.Message, "limit of processes") {
			t.Errorf("opening a terminal gave %v", err)
		}
		s.awaitNotice(protocol.NoticePIDs)
		// Several shells print a lot at once, with builtins, which need no new process.
		for _, sh := range busy {
			sh.typeLine(`printf '%0100d\n' {1..5000}; echo done-$((6*7))`)
		}
		for _, sh := range busy {
			sh.expect("done-42")
		}
		s.wantShellAlive()

		release()
		s.in.shell()
		if now := s.in.sh("ls /proc/1/task"); now != threads {
			t.Errorf("the guest's threads were %q, and are %q", threads, now)
		}
	})
}

func TestGuestSurvivesAFullTmpfs(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t, "CARREL_SANDBOX_MEMORY=256MiB", "CARREL_SANDBOX_HOME=ephemeral")
	for _, dir := range []string{"/tmp", "/dev/shm", "$HOME"} {
		if got := s.in.run("bash", "-c", "head -c 300M /dev/zero >"+dir+"/full"); !strings.Contains(got.stderr, "No space left") {
			t.Errorf("filling %s gave %+v", dir, got)
		}
	}
	if got := s.in.run("python3", "-c", "b'x' * (300 << 20)"); got.status != 137 {
		t.Errorf("taking the rest of the memory gave %+v", got)
	}
	s.awaitNotice(protocol.NoticeMemory)
	s.wantShellAlive()
	s.in.shell()
}

func TestGuestLetsOneTerminalSignalAndInspectAnother(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t)
	s.bystander.typeLine("sleep 600; echo status-$?")
	eventually(t, "sleep to start", func() bool { return s.in.run("pgrep", "-x", "sleep").status == 0 })
	// Reading a process's environment takes the same right as tracing it.
	s.in.shell().typeLine("pid=$(pgrep -x sleep); grep -q TERM= /proc/$pid/environ && kill $pid")
	s.bystander.expect("status-143")
}

func TestGuestCannotBeImpersonated(t *testing.T) {
	t.Parallel()
	onEachLinkWithGuest(t, func(t *testing.T, s *guestFixture, link string) {
		want := map[string]string{
			"socket": "own key refused\nguessed proof refused\nreflected proof refused\ntaking the socket refused",
			"exec":   "posing as the server refused\ntaking the socket refused",
		}[link]
		if got := s.in.sh("python3 impostor.py"); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
		s.wantShellAlive()
	})
}

func TestGuestSurvivesACommandThatHoldsItsPipesLock(t *testing.T) {
	t.Parallel()
	s := newGuestFixture(t)
	// The splice waits, for bytes that never come, with the lock of its output held.
	output, release := s.runUntilReleased("python3", "-c", `
import os, socket, sys, threading
quiet, other = socket.socketpair()
def spoil():
    os.write(1, b"x" * 60000)
    os.splice(quiet.fileno(), 1, 1)
threading.Thread(target=spoil, daemon=True).start()
print("started", file=sys.stderr, flush=True)
sys.stdin.read()
os._exit(0)`)
	eventually(t, "the splice", func() bool { return strings.Contains(output.String(), "started") })
	// Enough output to make the guest collect garbage, which stops every thread.
	s.bystander.typeLine("seq 500000")
	s.bystander.expect("499999")
	s.wantShellAlive()
	release()
}
