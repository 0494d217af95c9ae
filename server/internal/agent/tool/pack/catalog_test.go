package pack

import (
	"crypto/ed25519"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func hashOf(digit string) Hasher {
	return func(paths []string) (map[string]string, error) {
		pins := map[string]string{}
		for _, path := range paths {
			pins[path] = strings.Repeat(digit, 64)
		}
		return pins, nil
	}
}

func wantError(t *testing.T, want string) func(*Pack, error) {
	return func(_ *Pack, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestASignatureCoversEveryFileAndItsName(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	trusted := []ed25519.PublicKey{ed25519.PublicKey(key[ed25519.SeedSize:])}
	some := rapid.MapOfN(rapid.StringMatching("[a \n1]{1,2}"), rapid.SliceOfN(rapid.ByteRange(0, 1), 0, 2), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		signed, other := Files(some.Draw(t, "signed")), Files(some.Draw(t, "other"))
		same := maps.EqualFunc(signed, other, func(a, b []byte) bool { return string(a) == string(b) })
		signed.Sign(key)
		other[SignatureFile] = signed[SignatureFile]
		_, ownErr := signed.Verify(trusted)
		if _, err := other.Verify(trusted); ownErr != nil || (err == nil) != same {
			t.Fatalf("got %v and %v", ownErr, err)
		}
	})
}

func TestAShippedPackKeepsItsSettingsWhenItIsPinnedAgain(t *testing.T) {
	s := &Catalog{Dir: t.TempDir()}
	wantError(t, "needs --set server=VALUE")(s.Install("kubectl", nil, hashOf("a")))
	wantError(t, `no setting "host"`)(s.Install("kubectl", map[string]string{"host": "a"}, hashOf("a")))
	for _, server := range []string{"10.0.0.1:6443", "https://a.test", "localhost:6443"} {
		wantError(t, "the host")(s.Install("kubectl", map[string]string{"server": server}, hashOf("a")))
	}
	first, err := s.Install("kubectl", map[string]string{"server": " K8s.test:6443 "}, hashOf("a"))
	second, pinErr := s.Pin("kubectl", nil, hashOf("b"))
	if err != nil || pinErr != nil || first.Digest == second.Digest ||
		second.Hosts(second.Tools[0])[0] != "k8s.test:6443" || second.Pins["/usr/bin/kubectl"][0] != 'b' {
		t.Fatalf("got %+v, %v, %v", second, err, pinErr)
	}
	if err := s.Remove("kubectl"); err != nil || len(s.trustedKeys()) > 0 || s.HasPackFor("kubectl_get") {
		t.Errorf("it was not removed: %v", err)
	}
	for _, name := range []string{"", "..", "../trusted_x", "kubectl_get"} {
		if _, _, err := s.Find(name); !errors.Is(err, ErrMissing) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestWhatIsNotAsItWasInstalledIsRefused(t *testing.T) {
	write := func(name, content string) func(string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600) }
	}
	for want, change := range map[string]func(dir string) error{
		"changed, added or removed":   write("extra", ""),
		"pack.sig is damaged":         write(SignatureFile, ""),
		"signature is of version 2":   write(SignatureFile, `{"version":2}`),
		"gh.json is of version 2":     write("../gh.json", `{"version":2,"pins":[]}`),
		"has no pin":                  write("../gh.json", `{"version":1}`),
		"must be a plain file of at ": write("large", strings.Repeat("x", maxBytes+1)),
		"is not a plain file":         func(dir string) error { return os.Symlink(ManifestFile, filepath.Join(dir, "link")) },
	} {
		s := &Catalog{Dir: t.TempDir(), AllowUnsigned: true}
		if _, err := s.Install("gh", nil, hashOf("a")); errors.Join(err, change(s.packDir("gh"))) != nil {
			t.Fatal(want, err)
		}
		wantError(t, want)(s.Load("gh"))
	}
}

func TestAPackThatNamesAHashInstallsOnlyWithThatFile(t *testing.T) {
	s, dir := &Catalog{Dir: t.TempDir(), AllowUnsigned: true}, t.TempDir()
	manifest := strings.Replace(head, "/bin/x", "{path: /bin/x, sha256: "+strings.Repeat("A", 64)+"}", 1) + "  class: additive"
	if err := os.WriteFile(filepath.Join(dir, ManifestFile), []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	wantError(t, "the pack was made for aaaa")(s.Install(dir, nil, hashOf("b")))
	if p, err := s.Install(dir, nil, hashOf("a")); err != nil || p.Signer != "" {
		t.Errorf("got %+v, %v", p, err)
	}
}
