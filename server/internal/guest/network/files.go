package network

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link"
)

const rootsFile = "roots.pem"

var (
	// systemBundles lists where distributions keep their root certificates.
	systemBundles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	// bundleVariables lists the environment variables that replace a client's root certificates.
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
	}
)

// writeFiles writes the root certificates and npm's settings. It returns the environment
// variables that point to those files, leaving out any file that does not exist.
func writeFiles(dir string, imageEnv []string, settings *link.Network) (env []string, err error) {
	var system, chosen []byte
	for _, file := range systemBundles {
		if system == nil {
			system = readImageFile(file)
		}
	}
	for _, entry := range imageEnv {
		if name, file, _ := strings.Cut(entry, "="); name == "NODE_EXTRA_CA_CERTS" || slices.Contains(bundleVariables, name) {
			chosen = append(append(chosen, readImageFile(file)...), '\n')
		}
	}
	// Node has built-in roots and parses the extra file at each start, so that file omits the system's roots.
	seen := map[string]bool{}
	system = newCertificates(system, seen)
	extra := newCertificates(append(chosen, settings.Roots...), seen)
	write := func(name string, content []byte, variables ...string) {
		path := filepath.Join(dir, name)
		failure := replaceFile(path, content)
		err = cmp.Or(err, failure)
		if failure == nil || fileExists(path) {
			for _, variable := range variables {
				env = append(env, variable+"="+path)
			}
		}
	}
	write(rootsFile, append(system, extra...), bundleVariables...)
	write("extra-roots.pem", extra, "NODE_EXTRA_CA_CERTS")
	if settings.NPMRC != "" {
		write("npmrc", []byte(settings.NPMRC), "NPM_CONFIG_GLOBALCONFIG")
	}
	return env, err
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readImageFile returns nil for anything but a regular file small enough to be a bundle, so it does not block on a FIFO.
func readImageFile(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 4<<20 {
		return nil
	}
	content, _ := os.ReadFile(path)
	return content
}

func newCertificates(bundle []byte, seen map[string]bool) []byte {
	var kept bytes.Buffer
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)] = true
			_ = pem.Encode(&kept, block) // A bytes.Buffer takes everything.
		}
	}
	return kept.Bytes()
}

func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	next, err := os.CreateTemp(filepath.Dir(path), ".next")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	_, err = next.Write(content)
	if err := errors.Join(err, next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), path)
}
