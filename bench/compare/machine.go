package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// field returns the value of a "name: value" line, as files in /proc have them.
func field(text, name string) string {
	_, rest, _ := strings.Cut("\n"+text, "\n"+name)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Trim(line, ": \t")
}

func mebibytes(text, name string) float64 {
	var kibibytes float64
	_, _ = fmt.Sscan(field(text, name), &kibibytes)
	return kibibytes / 1024
}

func readProc(t *measurement, name string) string {
	return string(testserver.Must(os.ReadFile("/proc/" + name))(t))
}

func machine(t *measurement) string {
	processor := strings.TrimSpace(runtime.GOARCH + " " + field(readProc(t, "cpuinfo"), "model name"))
	gibibytes := mebibytes(readProc(t, "meminfo"), "MemTotal") / 1024
	return fmt.Sprintf("%d cores (%s) with %.0f GiB", runtime.NumCPU(), processor, gibibytes)
}

func versions(t *measurement) []string {
	release := func(name, program string, args ...string) string {
		return name + " " + regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(testserver.Output(t, isolatedCommand(t, program, args...)))
	}
	carrel := strings.Fields(testserver.Output(t, isolatedCommand(t, os.Getenv("CARREL_BIN"), "--version")))
	return []string{
		"Carrel " + carrel[len(carrel)-1],
		release("Linux", "uname", "-r"),
		release("Docker", "docker", "version", "--format={{.Server.Version}}"),
		release("ttyd", peerPath("bin/ttyd"), "--version"),
		release("Traefik", peerPath("bin/traefik"), "version"),
		release("code-server", peerPath("bin/node"), "-p", fmt.Sprintf("require(%q).version", peerPath("share/code-server/package.json"))),
		release("Chromium", chromium(t), "--version"),
	}
}

// awaitIdle rests, and then waits a few seconds at most for the machine to be idle.
func awaitIdle(t *measurement, rest time.Duration) {
	const window = 200 * time.Millisecond
	busy := func() time.Duration {
		var user, nice, system, idle, awaitingDisk int
		testserver.Must(fmt.Sscan(field(readProc(t, "stat"), "cpu"), &user, &nice, &system, &idle, &awaitingDisk))(t)
		return time.Duration(user+nice+system+awaitingDisk) * 10 * time.Millisecond
	}
	t.sleep(rest)
	for range quickOrFull(3, 15) {
		before := busy()
		t.sleep(window)
		if busy()-before <= window/5 {
			return
		}
	}
	if !*quick {
		fmt.Fprintln(os.Stderr, "The machine did not become idle, so the next figure may be off.")
	}
}
