package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	dockerimage "github.com/docker/docker/api/types/image"
)

const (
	suite        = "trixie"
	pulledBase   = "debian:" + suite + "-slim"
	importedBase = "carrel-base:" + suite
)

// base returns the name of a Debian base image in the engine. It prefers an image that is already there, then
// pulls the official image, and as a last resort builds one from Debian's packages.
func (b builder) base(ctx context.Context) (string, error) {
	if !b.NoCache {
		for _, name := range []string{pulledBase, importedBase} {
			if status, err := Check(ctx, b.docker, name); err != nil || status != Missing {
				return name, err
			}
		}
	}
	b.printf("Pulling %s.", pulledBase)
	err := b.pull(ctx)
	if err == nil || ctx.Err() != nil {
		return pulledBase, err
	}
	b.printf("Could not pull it: %v\nMaking the base from Debian's packages with mmdebstrap instead.", err)
	if err := b.importBase(ctx); err != nil {
		return "", fmt.Errorf("%s could not be pulled, and no base could be made: %w", pulledBase, err)
	}
	return importedBase, nil
}

func (b builder) pull(ctx context.Context) error {
	stream, err := b.docker.ImagePull(ctx, pulledBase, dockerimage.PullOptions{})
	if err != nil {
		return err
	}
	defer stream.Close()
	return showProgress(stream, b.Progress)
}

// importBase builds a base image with mmdebstrap. It writes a file first, so that a failure halfway leaves no
// image behind.
func (b builder) importBase(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "carrel-base-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	tarFile := filepath.Join(dir, "base.tar")
	if err := b.bootstrap(ctx, tarFile, b.Progress); err != nil {
		return err
	}
	archive, err := os.Open(tarFile)
	if err != nil {
		return err
	}
	defer archive.Close()
	source := dockerimage.ImportSource{Source: archive, SourceName: "-"}
	stream, err := b.docker.ImageImport(ctx, source, importedBase, dockerimage.ImportOptions{})
	if err != nil {
		return err
	}
	defer stream.Close()
	return showProgress(stream, b.Progress)
}

func mmdebstrap(ctx context.Context, tarFile string, progress io.Writer) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New(`let the engine reach a registry, or run "sudo apt-get install mmdebstrap debian-archive-keyring uidmap"`)
	}
	const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	if _, err := os.Stat(keyring); err != nil {
		return errors.New(`the keys that sign Debian's packages are missing: run "sudo apt-get install debian-archive-keyring"`)
	}
	archive, err := os.Create(tarFile)
	if err != nil {
		return err
	}
	defer archive.Close()

	args := []string{
		"--variant=minbase", "--format=tar", "--keyring=" + keyring,
		"--dpkgopt=path-exclude=/usr/share/man/*",
		"--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*",
		"--dpkgopt=path-include=/usr/share/doc/*/copyright",
		// mmdebstrap copies these two from the host.
		`--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"`,
		suite, "-",
	}
	targets := toolOutput(ctx, "apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)")
	cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, aptSources(targets)...)...)
	cmd.Stdout, cmd.Stderr = archive, progress
	// mmdebstrap has mounts to undo, so it gets SIGTERM before SIGKILL.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	if err := cmd.Run(); err != nil {
		if os.Getuid() != 0 {
			return fmt.Errorf(`mmdebstrap: %w (without root it needs uidmap and user namespaces; else run "sudo carrel image build")`, err)
		}
		return fmt.Errorf("mmdebstrap: %w", err)
	}
	return archive.Close()
}

// aptSources turns apt's "LABEL URI" lines into sources for the suite on the
// host's own Debian mirrors. With none, as on Ubuntu, mmdebstrap picks its own.
func aptSources(targets string) []string {
	mirrors := map[string]string{}
	for line := range strings.Lines(targets) {
		label, uri, _ := strings.Cut(strings.TrimSpace(line), " ")
		if address, ok := publicAddress(uri); ok && mirrors[label] == "" {
			mirrors[label] = address
		}
	}
	if mirrors["Debian"] == "" {
		return nil
	}
	sources := []string{"deb " + mirrors["Debian"] + " " + suite + " main"}
	if security := mirrors["Debian-Security"]; security != "" {
		sources = append(sources, "deb "+security+" "+suite+"-security main")
	}
	return sources
}
