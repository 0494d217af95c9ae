package setup

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxFileSize = 1 << 20

// secrets returns the copies to make of the operator's certificates and credentials. A file that this run does not
// name is read from the settings folder, and is still checked.
func (s site) secrets(given func(flag string) bool) ([]*file, error) {
	var files []*file
	var problems []error
	contents := map[string][]byte{}
	for _, in := range []struct {
		flag, source, name string
		used               bool
		access             access
		clean              func([]byte) ([]byte, error)
	}{
		{"cert", s.Cert, certFile, true, s.forTraefik(), certificates},
		{"key", s.Key, keyFile, s.Cert != "", s.forTraefik(), nonEmpty},
		{"client-ca", s.ClientCA, clientCAs, true, s.forTraefik(), authorities},
		{"acme-ca", s.ACMECA, acmeCAs, s.ACMEDNS != "", s.forTraefik(), certificates},
		{"acme-env", s.ACMEEnv, acmeEnvFile, s.ACMEDNS != "", forRoot, credentials},
		{"oidc-client-secret-file", s.ClientSecret, oidcFile, s.Issuer != "", s.forServer(), nonEmpty},
	} {
		if in.source == "" || !in.used {
			continue
		}
		path, remedy := in.source, ""
		if !given(in.flag) {
			path, remedy = filepath.Join(s.Dir, in.name), fmt.Sprintf(`: run "carrel setup --%s FILE"`, in.flag)
		}
		content, err := readFile(path)
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w%s", in.flag, err, remedy))
			continue
		}
		clean, err := in.clean(content)
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s: %s %w%s", in.flag, path, err, remedy))
			continue
		}
		if given(in.flag) {
			content = clean
		}
		files = append(files, &file{name: in.name, content: content, access: in.access})
		contents[in.name] = clean
	}
	if len(problems) == 0 && s.Cert != "" {
		// A certificate that has expired since it was given is no reason to keep the services down.
		problems = append(problems, s.checkPair(contents[certFile], contents[keyFile], given("cert")))
	}
	return files, errors.Join(problems...)
}

// signingKey returns the JWT secret, and makes one only if there is no such file.
func (s site) signingKey() (*file, error) {
	content, err := readFile(filepath.Join(s.Dir, jwtFile))
	if errors.Is(err, fs.ErrNotExist) {
		content, err = []byte(rand.Text()+rand.Text()+"\n"), nil
	}
	return &file{name: jwtFile, content: content, access: s.forServer()}, err
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("%s is over 1 MiB", path)
	}
	return content, err
}

func trim(content []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
}

func nonEmpty(content []byte) ([]byte, error) {
	if len(trim(content)) == 0 {
		return nil, errors.New("is empty")
	}
	return fmt.Appendf(nil, "%s\n", trim(content)), nil
}

// certificates returns the certificates of a PEM file, without any key that the file also holds.
func certificates(content []byte) (clean []byte, err error) {
	for block, rest := pem.Decode(trim(content)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("has a broken certificate (%w)", err)
		}
		clean = append(clean, pem.EncodeToMemory(block)...)
	}
	if clean == nil {
		return nil, errors.New("holds no certificate in PEM form")
	}
	return clean, nil
}

func authorities(content []byte) ([]byte, error) {
	clean, err := certificates(content)
	for block, rest := pem.Decode(clean); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && !cert.IsCA {
			return nil, fmt.Errorf("holds %.80q, which is not a certificate authority", cert.Subject)
		}
	}
	return clean, err
}

var assignment = regexp.MustCompile(`^(?:export +)?([A-Za-z_][A-Za-z0-9_]*)=(?:'(.*)'|"(.*)"|(.*))$`)

// credentials rewrites NAME=value lines so that Compose expands nothing in them.
// Its errors repeat no value.
func credentials(content []byte) (clean []byte, err error) {
	for i, line := range strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("has no NAME=value on line %d", i+1)
		}
		value := match[2] + match[3] + match[4]
		if value == "" || strings.ContainsAny(value, "'\\\r\x00") {
			return nil, fmt.Errorf(`has a value on line %d that is empty, or holds ' or \`, i+1)
		}
		clean = fmt.Appendf(clean, "%s='%s'\n", match[1], value)
	}
	if clean == nil {
		return nil, errors.New("has no NAME=value line")
	}
	return clean, nil
}

func (s site) checkPair(chain, key []byte, mustBeCurrent bool) error {
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return fmt.Errorf("--key must be the unencrypted key of the first certificate in --cert (%w)", err)
	}
	leaf, wildcard := pair.Leaf, "*."+s.Previews()
	names := strings.Join(leaf.DNSNames, ", ")
	switch now := time.Now(); {
	case leaf.VerifyHostname(s.Domain) != nil:
		return fmt.Errorf("--cert does not cover %s: its names are [%s]", s.Domain, names)
	case !slices.ContainsFunc(leaf.DNSNames, func(name string) bool { return strings.EqualFold(name, wildcard) }):
		return fmt.Errorf("--cert does not cover %s, which previews need: its names are [%s]", wildcard, names)
	case mustBeCurrent && (now.Before(leaf.NotBefore) || now.After(leaf.NotAfter)):
		return fmt.Errorf("--cert is valid only from %s to %s", leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}
