package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// peerPath is a path in the folder that the peers are installed in.
func peerPath(path string) string { return filepath.Join(os.Getenv("BENCH_PEERS"), path) }

// isolatedCommand is a command with an empty home, and none of the user's settings or keys.
func isolatedCommand(t *measurement, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + os.Getenv("DOCKER_HOST")}
	return cmd
}

func freeAddress(t *measurement) string {
	listener := testserver.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

func awaitListener(t *measurement, address string) {
	t.eventually(func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
}
