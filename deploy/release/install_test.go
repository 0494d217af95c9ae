//go:build full && linux

package release

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

func TestUpWorksWithoutTheCheckout(t *testing.T) {
	t.Run("archive", func(t *testing.T) { up(t, filepath.Join(unpackArchive(t, "linux", runtime.GOARCH), "carrel")) })
	t.Run("deb", func(t *testing.T) { up(t, filepath.Join(unpackDeb(t, runtime.GOARCH), "usr/bin/carrel")) })
	t.Run("make install", func(t *testing.T) { up(t, filepath.Join(prefix, "bin/carrel")) })
}

func up(t *testing.T, binary string) {
	home, project := t.TempDir(), t.TempDir()
	if os.Getuid() == 0 {
		check(t, os.Chown(project, 1000, 1000))
	}
	carrel := func(args ...string) *exec.Cmd {
		cmd := command(t, binary, args...)
		cmd.Dir = project
		cmd.Env = []string{
			"HOME=" + home, "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"), "CARREL_CONFIG=" + os.DevNull, "CARREL_EGRESS_PRESETS=none",
		}
		return cmd
	}
	if got := output(t, carrel("--version")); !strings.Contains(got, version) {
		t.Errorf("got %q, want the version %s", got, version)
	}

	server := carrel("up", "--json", "--listen", "127.0.0.1:0")
	server.Stderr = t.Output()
	stdout := must(server.StdoutPipe())(t)
	check(t, server.Start())
	defer func() {
		check(t, server.Process.Signal(syscall.SIGTERM))
		check(t, server.Wait())
	}()
	var ready struct{ URL string }
	check(t, json.NewDecoder(stdout).Decode(&ready))

	script := regexp.MustCompile(`/assets/[\w.-]+\.js`).FindString(get(t, ready.URL))
	if script == "" || !strings.Contains(get(t, ready.URL+script), "xterm") {
		t.Errorf("the page's script, %q, is not the IDE", script)
	}
	output(t, carrel("exec", "-n", "--", "sh", "-c", "hostname >made"))
	if got := string(read(t, project, "made")); got != "carrel\n" {
		t.Errorf("the sandbox wrote %q", got)
	}
}

// get asks for the IDE by its name, which Go's resolver may not know.
func get(t *testing.T, url string) string {
	t.Helper()
	request := must(http.NewRequest(http.MethodGet, url, nil))(t)
	request.Host = "ide.localhost:" + request.URL.Port()
	response, err := (&http.Client{Timeout: waitLimit}).Do(request)
	check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", url, response.Status)
	}
	return string(must(io.ReadAll(response.Body))(t))
}

func TestTabCompletesInEachShell(t *testing.T) {
	for source, root := range map[string]string{"make install": prefix, "deb": filepath.Join(unpackDeb(t, runtime.GOARCH), "usr")} {
		// Each shell is told only of the prefix, and finds the file itself.
		for shell, setup := range map[string]string{
			"bash --norc": ". /usr/share/bash-completion/bash_completion",
			"zsh -f":      "fpath+=($XDG_DATA_DIRS/zsh/*); autoload compinit; compinit -u",
			"fish":        "",
		} {
			argv := strings.Fields(shell)
			t.Run(source+" "+argv[0], func(t *testing.T) {
				cmd := command(t, argv[0], argv[1:]...)
				cmd.Dir = t.TempDir()
				// Without this folder, fish makes it in the background from manual pages.
				check(t, os.MkdirAll(filepath.Join(cmd.Dir, "fish/generated_completions"), 0o700))
				cmd.Env = []string{
					"HOME=" + cmd.Dir, "XDG_DATA_HOME=" + cmd.Dir, "XDG_CACHE_HOME=" + cmd.Dir, "TERM=dumb",
					"PATH=" + root + "/bin:/usr/bin:/bin", "XDG_DATA_DIRS=" + root + "/share",
				}
				terminal := must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 200}))(t)
				defer terminal.Close()
				must(io.WriteString(terminal, setup+"\ncarrel sessi\trest\t--hel\t\nexit\n"))(t)
				screen, _ := io.ReadAll(terminal) // a terminal ends with EIO
				if err := cmd.Wait(); err != nil || !strings.Contains(string(screen), "carrel session restart [SESSION]") {
					t.Errorf("%v: the shell showed:\n%s", err, screen)
				}
			})
		}
	}
}
