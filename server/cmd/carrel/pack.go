package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/engine"
)

// localPacks is what the commands that work on this machine's packs and policy need.
type localPacks struct {
	*pack.Shelf
	*globals
	ctx context.Context
	cfg config.Config
}

// withLocalPacks adapts a command that works on this machine's packs. The server need not be running.
func (g *globals) withLocalPacks(cmd *cobra.Command, run func(localPacks, []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := g.localConfig(cmd.Context())
		if err != nil {
			return err
		}
		return run(localPacks{&pack.Shelf{Dir: cfg.ToolsDir(), AllowUnsigned: cfg.Tools.AllowUnsigned}, g, cmd.Context(), cfg}, args)
	}
	return cmd
}

func packCommand(g *globals) *cobra.Command {
	var key string
	var settings []string
	sign := &cobra.Command{
		Use: "sign FOLDER --key FILE", Short: "Check a pack, and sign all its files", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return g.signPack(args[0], key) },
	}
	sign.Flags().StringVar(&key, "key", "", "the `file` of the private key")
	_ = sign.MarkFlagRequired("key") // The flag exists.
	install := g.withLocalPacks(&cobra.Command{
		Use:   "install " + strings.Join(pack.Shipped, "|") + "|FOLDER",
		Short: "Install a pack, and pin the hashes of its programs in the sandbox image", Args: cobra.ExactArgs(1),
	}, func(s localPacks, args []string) error { return s.install(s.Install, args[0], settings) })
	pin := g.withLocalPacks(&cobra.Command{
		Use: "pin NAME", Short: "Pin a pack's programs again, after the image has changed", Args: cobra.ExactArgs(1),
	}, func(s localPacks, args []string) error { return s.install(s.Pin, args[0], settings) })
	for _, cmd := range []*cobra.Command{install, pin} {
		cmd.Flags().StringArrayVar(&settings, "set", nil, "one of the pack's settings, as `NAME=VALUE`")
	}
	return group("pack", "Make and install the packs that describe tools", sign, install, pin,
		&cobra.Command{
			Use: "keygen NAME", Short: "Write a new key pair to NAME.key and NAME.pub", Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return g.newPackKey(args[0]) },
		},
		g.withLocalPacks(&cobra.Command{
			Use: "trust FILE", Short: "Trust the packs that are signed with a key, given its public key", Args: cobra.ExactArgs(1),
		}, localPacks.trust),
		g.withLocalPacks(&cobra.Command{
			Use: "ls", Short: "List the packs, and say why any is refused", Args: cobra.NoArgs,
		}, localPacks.list),
		g.withLocalPacks(&cobra.Command{Use: "rm NAME", Short: "Uninstall a pack", Args: cobra.ExactArgs(1)},
			func(s localPacks, args []string) error { return s.Remove(args[0]) }),
	)
}

func (g *globals) newPackKey(name string) error {
	_, private, public, err := pack.NewKey()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(name+".key", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(private)
	if err := errors.Join(err, file.Close(), os.WriteFile(name+".pub", public, 0o644)); err != nil { //nolint:gosec // It is public.
		return err
	}
	return g.print(map[string]string{"private": name + ".key", "public": name + ".pub"},
		fmt.Sprintf(`Wrote %s.key, to keep outside every project, and %[1]s.pub, for "carrel pack trust".`, name))
}

func (g *globals) signPack(dir, keyFile string) error {
	key, err := pack.ReadPrivateKey(keyFile)
	if err != nil {
		return err
	}
	files, err := pack.ReadFiles(dir)
	if err != nil {
		return err
	}
	for name, content := range files {
		if strings.Contains(string(content), "-----BEGIN PRIVATE KEY-----") {
			return fmt.Errorf("%s is a private key, and would be distributed with the pack: move it out of the folder",
				filepath.Join(dir, name))
		}
	}
	manifest, err := files.Manifest(dir)
	if err != nil {
		return err
	}
	files.Sign(key)
	signature := filepath.Join(dir, pack.SignatureFile)
	if err := os.WriteFile(signature, files[pack.SignatureFile], 0o644); err != nil { //nolint:gosec // It is public.
		return err
	}
	return g.print(map[string]any{"pack": manifest.Name, "files": len(files) - 1},
		fmt.Sprintf("Signed the pack %s. Files: %d.", manifest.Name, len(files)-1))
}

// checkStateDir fails if the packs belong in the server's state folder and that folder does not exist. Only the
// server may create it, because it must have the server's owner and mode.
func (s localPacks) checkStateDir() error {
	if _, err := os.Stat(s.cfg.StateDir()); err != nil && s.cfg.Tools.Dir == "" {
		return fmt.Errorf(`start Carrel once first, so that it makes its data folder, or name its --config or --data-dir: %w`, err)
	}
	return nil
}

func (s localPacks) trust(args []string) error {
	key, err := pack.ReadPublicKey(args[0])
	if err := cmp.Or(err, s.checkStateDir()); err != nil {
		return err
	}
	if err := s.Trust(key); err != nil {
		return err
	}
	return s.print(map[string]string{"key": pack.KeyID(key)},
		fmt.Sprintf("The key %s is trusted, for as long as %s holds it.", pack.KeyID(key), filepath.Join(s.Dir, "trusted")))
}

func (s localPacks) hash(paths []string) (map[string]string, error) {
	api, err := engine.Connect(s.cfg.Proxy.DockerHost)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	return engine.HashFiles(s.ctx, api, s.cfg.Sandbox.Image, paths)
}

func (s localPacks) install(put func(string, map[string]string, pack.Hasher) (*pack.Pack, error), from string, words []string) error {
	settings := map[string]string{}
	for _, word := range words {
		name, value, isPair := strings.Cut(word, "=")
		if !isPair {
			return fmt.Errorf("--set takes NAME=VALUE, and not %.64q", word)
		}
		settings[strings.TrimSpace(name)] = value
	}
	if err := s.checkStateDir(); err != nil {
		return err
	}
	p, err := put(from, settings, s.hash)
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("Installed the pack %s, pinned to the programs in %s. Tools: %d.",
		p.Name, s.cfg.Sandbox.Image, len(p.Tools))}
	for name, credential := range p.Credentials {
		lines = append(lines, fmt.Sprintf(
			`It needs %s, %s: store it with "carrel secret set %[1]s", or name its source in tools.credentials.`,
			name, cmp.Or(credential.Description, "a credential")))
	}
	started, err := s.StartPolicy()
	if err != nil {
		return err
	}
	if started {
		lines = append(lines, "The policy in "+s.PolicyFile()+" denies destructive tools, and asks the user for all others.")
	}
	return s.print(describePack(p.Name, p, nil), strings.Join(lines, "\n"))
}

// packInfo is a line of "pack ls".
type packInfo struct {
	Name     string            `json:"name"`
	Refused  string            `json:"refused,omitempty"`
	Signer   string            `json:"signer,omitempty"`
	Tools    int               `json:"tools"`
	Settings map[string]string `json:"settings,omitempty"`
	Pins     map[string]string `json:"pins,omitempty"`
}

func describePack(name string, p *pack.Pack, err error) packInfo {
	if err != nil {
		return packInfo{Name: name, Refused: err.Error()}
	}
	return packInfo{Name: name, Signer: cmp.Or(p.Signer, "unsigned"), Tools: len(p.Tools), Settings: p.Settings, Pins: p.Pins}
}

func (s localPacks) list([]string) error {
	names, err := s.Names()
	if err != nil {
		return err
	}
	packs := []packInfo{}
	for _, name := range names {
		p, err := s.Load(name)
		packs = append(packs, describePack(name, p, err))
	}
	return printTable(s.globals, packs, "PACK TOOLS SIGNER STATE", func(p packInfo) []string {
		return []string{p.Name, strconv.Itoa(p.Tools), cmp.Or(p.Signer, "-"), cmp.Or(p.Refused, "sound")}
	})
}
