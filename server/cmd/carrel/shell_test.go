package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
)

func TestWhatWasTypedForAShellThatFailedNeverReachesTheHost(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer keyboard.Close()
	defer terminal.Close()
	if _, err := keyboard.WriteString("meant for the sandbox\n"); err != nil {
		t.Fatal(err)
	}
	// The echo shows that the line is waiting in the terminal.
	line := make([]byte, 100)
	if _, err := keyboard.Read(line); err != nil {
		t.Fatal(err)
	}
	shell := exec.CommandContext(t.Context(), os.Getenv("CARREL_BIN"), "shell")
	shell.Env, shell.Stdin = []string{"HOME=" + t.TempDir()}, terminal
	said, _ := shell.CombinedOutput()
	if !strings.Contains(string(said), "no server is running") || !strings.Contains(string(said), "outside the sandbox") {
		t.Errorf("it said %q", said)
	}
	if _, err := keyboard.WriteString("meant for the host\n"); err != nil {
		t.Fatal(err)
	}
	n, err := terminal.Read(line)
	if string(line[:n]) != "meant for the host\n" {
		t.Errorf("the host's shell would read %q (%v)", line[:n], err)
	}
}
