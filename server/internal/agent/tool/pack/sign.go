package pack

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

const (
	// SignatureFile holds the signature of every other file of a pack.
	SignatureFile    = "pack.sig"
	signatureVersion = 1

	maxFiles = 100
	maxBytes = 1 << 20
)

// ErrUnsigned is the error for a pack with no signature.
var ErrUnsigned = errors.New(`it is not signed: sign it with "carrel pack sign"`)

// Files holds the contents of a pack's files, keyed by their paths within the pack.
type Files map[string][]byte

// ReadFiles reads a pack's folder into memory. Every later step uses this copy, so no file can change between its check and its use.
func ReadFiles(dir string) (Files, error) {
	files, size, entries := Files{}, 0, 0
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		entries++
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", dir, err)
		case name == ".git" && entry.IsDir():
			return fs.SkipDir
		case entries > maxFiles:
			return fmt.Errorf("%s is over the limit of %d files and folders", dir, maxFiles)
		case entry.IsDir():
			return nil
		case !entry.Type().IsRegular():
			return fmt.Errorf("%s is not a plain file, and a pack holds no other kind", filepath.Join(dir, name))
		}
		files[name], err = yamlfile.Read(filepath.Join(dir, name), maxBytes)
		if err != nil {
			return err
		}
		size += len(files[name])
		if size > maxBytes {
			return fmt.Errorf("%s is over the limit of %d MiB", dir, maxBytes>>20)
		}
		return nil
	})
	return files, err
}

// Manifest parses the pack.yaml among the files. Dir is used only in errors.
func (f Files) Manifest(dir string) (*Manifest, error) {
	if content, found := f[ManifestFile]; found {
		return ParseManifest(filepath.Join(dir, ManifestFile), content)
	}
	return nil, fmt.Errorf("%s has no %s", dir, ManifestFile)
}

// digest returns the hash that is signed. It covers the name and the content of each file.
func (f Files) digest() []byte {
	sum := sha256.New()
	fmt.Fprintf(sum, "carrel pack %d\n", signatureVersion)
	for _, name := range sortedKeys(f) {
		if name != SignatureFile {
			fmt.Fprintf(sum, "%x %d %s\n", sha256.Sum256(f[name]), len(name), name)
		}
	}
	return sum.Sum(nil)
}

type signature struct {
	Version   int    `json:"version"`
	Key       []byte `json:"key"`
	Signature []byte `json:"signature"`
}

// Sign adds the SignatureFile.
func (f Files) Sign(key ed25519.PrivateKey) {
	sig := signature{Version: signatureVersion, Key: key[ed25519.SeedSize:], Signature: ed25519.Sign(key, f.digest())}
	text, _ := json.Marshal(sig) // Encoding bytes cannot fail.
	f[SignatureFile] = append(text, '\n')
}

// Verify checks the signature, and returns the trusted key that made it.
func (f Files) Verify(trusted []ed25519.PublicKey) (ed25519.PublicKey, error) {
	var sig signature
	text, signed := f[SignatureFile]
	switch {
	case !signed:
		return nil, ErrUnsigned
	case json.Unmarshal(text, &sig) == nil && sig.Version > signatureVersion:
		return nil, fmt.Errorf("its signature is of version %d: upgrade carrel", sig.Version)
	case sig.Version != signatureVersion || len(sig.Key) != ed25519.PublicKeySize:
		return nil, fmt.Errorf("its %s is damaged", SignatureFile)
	case !ed25519.Verify(sig.Key, f.digest(), sig.Signature):
		return nil, errors.New("a file was changed, added or removed after it was signed, if only in its line ends")
	case !slices.ContainsFunc(trusted, func(key ed25519.PublicKey) bool { return slices.Equal(key, sig.Key) }):
		return nil, fmt.Errorf(
			`it is signed by the key %s, which is not trusted: add its public key with "carrel pack trust"`, KeyID(sig.Key))
	}
	return sig.Key, nil
}

// KeyID is a short name for a key.
func KeyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

// NewKey generates a signing key, and returns it with its private and public halves in PEM form.
func NewKey() (key ed25519.PrivateKey, private, public []byte, err error) {
	verifier, key, err := ed25519.GenerateKey(nil)
	if err == nil {
		private, err = x509.MarshalPKCS8PrivateKey(key)
	}
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), publicPEM(verifier), err
}

func publicPEM(key ed25519.PublicKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key) // It fails only for a type that it does not know.
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}

// ReadPrivateKey reads an Ed25519 key from a PEM file.
func ReadPrivateKey(file string) (ed25519.PrivateKey, error) {
	return readKey[ed25519.PrivateKey](file, "private", x509.ParsePKCS8PrivateKey)
}

// ReadPublicKey reads an Ed25519 key from a PEM file.
func ReadPublicKey(file string) (ed25519.PublicKey, error) {
	return readKey[ed25519.PublicKey](file, "public", x509.ParsePKIXPublicKey)
}

func readKey[K any](file, kind string, parse func([]byte) (any, error)) (key K, err error) {
	content, err := yamlfile.Read(file, 16<<10)
	if err != nil {
		return key, err
	}
	if block, _ := pem.Decode([]byte(yamlfile.PlainText(content))); block != nil {
		parsed, _ := parse(block.Bytes)
		if key, ok := parsed.(K); ok {
			return key, nil
		}
	}
	return key, fmt.Errorf(`%s is not an Ed25519 %s key in PEM form, as "carrel pack keygen" makes`, file, kind)
}
