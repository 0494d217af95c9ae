package setup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
)

func noEnv(string) string { return "" }

// Check says whether the deployment in dir has all that it needs to start. It
// only reads.
func Check(dir string) error {
	if err := checkFolder("dir", &dir); err != nil {
		return err
	}
	last, err := readRecord(dir)
	if err != nil {
		return err
	}
	if last.Made == nil {
		return fmt.Errorf(`%s has no %s: run "carrel setup"`, dir, recordFile)
	}
	s := site{Options: last.Options, Dir: dir}
	_, err = s.secrets(func(string) bool { return false })
	problems := []error{err}
	for _, name := range []string{staticFile, routesFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			problems = append(problems, fmt.Errorf(`%w: run "carrel setup"`, err))
		}
	}
	cfg, err := config.Load(filepath.Join(dir, configFile), noEnv)
	if err != nil {
		return errors.Join(append(problems, err)...)
	}
	secret, err := cfg.JWTSecret(noEnv)
	if err == nil {
		err = auth.CheckSecret(secret)
	}
	if err != nil {
		problems = append(problems, fmt.Errorf(`%w: restore it, or let "carrel setup" make a missing one`, err))
	}
	_, oidcErr := config.ReadSecret("login.oidc.client_secret_file", cfg.Login.OIDC.ClientSecretFile)
	_, webhookErr := config.ReadSecret("alerts.webhook_secret_file", cfg.Alerts.WebhookSecretFile)
	return errors.Join(append(problems, oidcErr, webhookErr, s.checkConsistent(cfg))...)
}

// checkSettings validates the content of config.yaml before it is written.
func (s site) checkSettings(content []byte) error {
	trial, err := os.CreateTemp("", "carrel-setup")
	if err != nil {
		return err
	}
	defer os.Remove(trial.Name())
	_, err = trial.Write(content)
	if err := errors.Join(err, trial.Close()); err != nil {
		return err
	}
	cfg, err := config.Load(trial.Name(), noEnv)
	if err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), trial.Name(), filepath.Join(s.Dir, configFile)))
	}
	return s.checkConsistent(cfg)
}

// checkConsistent refuses settings that were edited so that they disagree with Traefik or Compose. Above all,
// anyone could send an identity header that Traefik does not strip.
func (s site) checkConsistent(cfg config.Config) error {
	var problems []error
	header := ""
	if s.ForwardAuth != "" {
		header = s.Header
	}
	for _, key := range []struct {
		name, flag string
		same       bool
	}{
		{"public_url", "domain", cfg.PublicURL == "https://"+s.Domain},
		{"preview.domain", "preview-domain", cfg.Preview.Domain == s.Previews()},
		{"data_dir", "data-dir", cfg.DataDir == s.DataDir},
		{"listen", "subnet", cfg.Listen == s.ServerAddress()+":7680"},
		{"proxy.server_uid", "uid", cfg.Proxy.ServerUID == s.UID},
		{"login.header", "forward-auth and --forward-auth-header", strings.EqualFold(cfg.Login.Header, header)},
	} {
		if !key.same {
			problems = append(problems, fmt.Errorf(
				`%s: %s is not what Traefik and Compose were set up for: undo the edit, and use "carrel setup --%s"`,
				filepath.Join(s.Dir, configFile), key.name, key.flag))
		}
	}
	if uid := cfg.Sandbox.UID; uid == s.UID || uid == s.traefikUID() {
		problems = append(problems,
			fmt.Errorf("sandboxes run as uid %d, which neither the server nor Traefik may share: choose another --uid", uid))
	}
	return errors.Join(problems...)
}
