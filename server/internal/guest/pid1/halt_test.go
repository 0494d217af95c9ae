//go:build linux

package pid1

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestAHaltStopsEveryDescendantAndContinuesOnlyThose(t *testing.T) {
	root := exec.CommandContext(t.Context(), "sh", "-c", `sleep 600 & echo $!; sh -c 'sleep 600 & echo $$ $!; wait' & wait`)
	root.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	root.Cancel = func() error { return syscall.Kill(-root.Process.Pid, syscall.SIGKILL) }
	out, err := root.StdoutPipe()
	if err == nil {
		err = root.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = root.Wait() })
	var suspended, child, grandchild int
	if _, err := fmt.Fscan(out, &suspended, &child, &grandchild); err != nil {
		t.Fatal(err)
	}
	await := func(stopped bool, pids ...int) {
		t.Helper()
		for _, pid := range pids {
			for deadline := time.Now().Add(time.Minute); isStopped(pid) != stopped; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("process %d: stopped is not %v", pid, stopped)
				}
			}
		}
	}
	_ = syscall.Kill(suspended, syscall.SIGSTOP)
	await(true, suspended)
	h := &halter{root: root.Process.Pid}
	h.halt()
	h.halt()
	await(true, child, grandchild)
	h.release.Reset(0)
	await(false, child, grandchild, root.Process.Pid)
	await(true, suspended)
}
