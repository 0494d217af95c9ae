package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/project/backup"
)

// allows reports whether a file exists, and has any of the permission bits.
func allows(path string, bits fs.FileMode) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&bits != 0
}

// owner returns the uid and gid of a file, or the fallback if it is not there.
func owner(path string, fallback int) (uid, gid int) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fallback, fallback
	}
	return int(stat.Uid), int(stat.Gid)
}

func checkSettingsFile(cfg config.Config) Check {
	const name = "settings"
	if cfg.File == "" || cfg.File == os.DevNull {
		return ok(name, "no file: the defaults and the environment apply")
	}
	if allows(cfg.File, 0o002) {
		return fail(name, "any user can change "+cfg.File, "chmod o-w "+shellWord(cfg.File))
	}
	return ok(name, cfg.File)
}

func checkDataDir(cfg config.Config) Check {
	const name, elsewhere = "data folder", "set data_dir to a folder that the socket proxy's user owns"
	info, err := os.Stat(cfg.DataDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		parent := filepath.Dir(cfg.DataDir)
		for parent != filepath.Dir(parent) && errors.Is(unix.Access(parent, unix.F_OK), fs.ErrNotExist) {
			parent = filepath.Dir(parent)
		}
		if err := unix.Access(parent, unix.W_OK); err != nil {
			return fail(name, fmt.Sprintf("this user cannot make %s in %s: %v", cfg.DataDir, parent, err), elsewhere)
		}
		return ok(name, cfg.DataDir+" will be made at the first start")
	case err != nil:
		return fail(name, err.Error(), elsewhere)
	case !info.IsDir():
		return fail(name, cfg.DataDir+" is not a folder", elsewhere)
	case allows(cfg.DataDir, 0o022):
		return fail(name, "other users can write in "+cfg.DataDir, "chmod go-w "+shellWord(cfg.DataDir))
	case allows(cfg.StateDir(), 0o077):
		return fail(name, "other users can reach the database and keys in "+cfg.StateDir(), "chmod 700 "+shellWord(cfg.StateDir()))
	}
	return ok(name, cfg.DataDir+", which only its owner can write")
}

// checkLeftovers has a line for each folder that a restore has left.
func checkLeftovers(cfg config.Config) (checks []Check) {
	for _, path := range backup.Leftovers(cfg) {
		checks = append(checks, warn("leftovers", "a restore left "+path, "delete it once no restore runs and you need none of it"))
	}
	return checks
}

func checkSecret(cfg config.Config, getenv func(string) string) Check {
	const name, fix = "jwt secret", `put the output of "openssl rand -hex 32" in JWT_SECRET, or in the file that jwt_secret_file names`
	secret, err := cfg.JWTSecret(getenv)
	switch {
	case err != nil:
		return fail(name, err.Error(), fix)
	case secret == nil && cfg.PublicURL != "":
		return fail(name, `none is set, so "carrel serve" will not start`, fix)
	case secret == nil:
		return ok(name, `none is set: "carrel up" makes its own, and "carrel serve" needs one`)
	case auth.CheckSecret(secret) != nil:
		return fail(name, fmt.Sprintf("it has %d bytes, and needs %d", len(secret), auth.MinSecret), fix)
	case getenv("JWT_SECRET") == "" && allows(cfg.JWTSecretFile, 0o006):
		return warn(name, "any user can open "+cfg.JWTSecretFile, "chmod o-rw "+shellWord(cfg.JWTSecretFile))
	}
	return ok(name, fmt.Sprintf("%d bytes", len(secret)))
}

func checkListen(ctx context.Context, cfg config.Config) Check {
	const name = "listen"
	if host, _, _ := net.SplitHostPort(cfg.Listen); !config.IsLoopback(host) {
		if cfg.PublicURL == "" {
			return fail(name, cfg.Listen+" is open to the network, in plain HTTP, so the server will not start",
				"listen on 127.0.0.1, or put a TLS proxy in front and set public_url")
		}
		return ok(name, fmt.Sprintf("%s, in plain HTTP: only the proxy for %s should be able to reach it", cfg.Listen, cfg.PublicURL))
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err == nil {
		listener.Close()
		return ok(name, cfg.Listen+", which only this machine can reach")
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		if conn, err := unixsock.Dial(ctx, cfg.OperatorSocket()); err == nil {
			conn.Close()
			return ok(name, cfg.Listen+" is in use, and Carrel is running")
		}
	}
	return warn(name, err.Error(), "free the port, or choose another with --listen")
}

// checkSeparation says whether a compromised server would be kept from the host. The owners of the data folder's
// parts show which users really run there, so they take precedence over the settings.
func checkSeparation(cfg config.Config, engineSocket string) Check {
	const (
		name   = "separation"
		broken = "the promise that a compromised server cannot reach the host does not hold"
		split  = `on a shared machine, run "carrel socket-proxy" as root and "carrel serve" as a user of its own, named by proxy.server_uid`
	)
	server, _ := owner(cfg.StateDir(), cfg.Proxy.ServerUID)
	proxy, _ := owner(filepath.Dir(cfg.ProxySocket()), os.Getuid())
	switch {
	case server == proxy:
		return warn(name,
			fmt.Sprintf(`%s: the server and the socket proxy share uid %d, as they always do under "carrel up"`, broken, server), split)
	case server == 0:
		return warn(name, broken+": the server runs as root", split)
	case engineSocket == "":
		return warn(name, "with no engine in reach, it is unknown whether the server could open the engine's socket",
			"run this as the socket proxy's user")
	case canWrite(server, engineSocket):
		return warn(name, fmt.Sprintf("%s: the server's uid %d can open %s", broken, server, engineSocket),
			"take that user out of the socket's group, and let no one else write to the socket")
	}
	return ok(name, fmt.Sprintf(`the server (uid %d) reaches Docker only through the socket proxy (uid %d); under "carrel up" %s`,
		server, proxy, broken))
}

// canWrite reports whether uid can write a file, by the file's mode and the host's groups. It ignores ACLs.
func canWrite(uid int, path string) bool {
	fileUID, fileGID := owner(path, -1)
	if fileUID == uid || allows(path, 0o002) {
		return true
	}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return false
	}
	groups, _ := account.GroupIds() // the primary group is known even if the rest are not
	return allows(path, 0o020) && slices.Contains(append(groups, account.Gid), strconv.Itoa(fileGID))
}

// shellWord quotes a path for a command that the user will paste.
func shellWord(path string) string {
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
