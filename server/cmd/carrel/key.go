package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/app"
	"github.com/carrel-dev/carrel/server/internal/base/atomicfile"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
)

func keyCommand(g *globals) *cobra.Command {
	var leaked bool
	rotate := &cobra.Command{
		Use: "rotate", Short: "Replace the JWT secret without logging anyone out", Args: cobra.NoArgs,
		Long: "Replace the JWT secret. The server uses the new secret from its next start, and accepts the old secret for a day.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.localConfig(cmd.Context())
			if err != nil {
				return err
			}
			inVariable := os.Getenv("JWT_SECRET") != ""
			if inVariable && leaked {
				return errors.New("the secret is in JWT_SECRET: set a new one, unset JWT_PREVIOUS_SECRET, and restart the server")
			}
			if inVariable {
				return errors.New("the secret is in JWT_SECRET: move it to JWT_PREVIOUS_SECRET, set a new one, and restart the server")
			}
			file := app.SecretFile(cfg)
			if err := rotateSecret(file, !leaked); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s does not exist: name the server's --config or --data-dir", file)
			} else if err != nil {
				return err
			}
			return g.print(map[string]string{"file": file}, fmt.Sprintf("Wrote a new secret to %s. Restart the server to use it.", file))
		},
	}
	rotate.Flags().BoolVar(&leaked, "leaked", false, "do not accept the old secret at all")
	return group("key", "Manage the secret that signs session tokens", rotate)
}

// rotateSecret keeps the file's owner and mode, so that the server can still read it. The server may own the
// folder, so no symlink is followed out of it.
func rotateSecret(file string, keepOld bool) error {
	dir, err := os.OpenRoot(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer dir.Close()
	name := filepath.Base(file)
	info, err := dir.Stat(name)
	if err != nil {
		return err
	}
	old, err := dir.ReadFile(name)
	if err != nil {
		return err
	}
	// A secret that is too short never signed a token, and as the previous secret it would keep the server from
	// starting.
	if keepOld && auth.CheckSecret(bytes.TrimSpace(old)) == nil {
		if err := replaceLike(dir, name+config.PreviousSuffix, old, info); err != nil {
			return err
		}
	} else if err := dir.Remove(name + config.PreviousSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return replaceLike(dir, name, append(app.NewSecret(), '\n'), info)
}

// replaceLike replaces a file with one that has the owner and mode of like.
func replaceLike(dir *os.Root, name string, content []byte, like fs.FileInfo) error {
	return atomicfile.WriteFunc(name, atomicfile.Options{Root: dir}, func(file *os.File) error {
		_, err := file.Write(content)
		if owner, ok := like.Sys().(*syscall.Stat_t); ok {
			err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)))
		}
		return errors.Join(err, file.Chmod(like.Mode().Perm()))
	})
}
