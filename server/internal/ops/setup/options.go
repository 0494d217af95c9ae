package setup

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/mail"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Options are the operator's choices. Each field's JSON name is the name of its flag.
type Options struct {
	Domain        string `json:"domain"`
	PreviewDomain string `json:"preview-domain"`
	DataDir       string `json:"data-dir"`
	// UID is the server's uid and gid. Traefik has the next.
	UID    int    `json:"uid"`
	Subnet string `json:"subnet"`

	Cert       string `json:"cert"`
	Key        string `json:"key"`
	ACMEDNS    string `json:"acme-dns"`
	ACMEEnv    string `json:"acme-env"`
	ACMEEmail  string `json:"acme-email"`
	ACMEServer string `json:"acme-server"`
	ACMECA     string `json:"acme-ca"`
	ClientCA   string `json:"client-ca"`

	Issuer       string   `json:"oidc-issuer"`
	ClientID     string   `json:"oidc-client-id"`
	ClientSecret string   `json:"oidc-client-secret-file"`
	Claim        string   `json:"oidc-claim"`
	ForwardAuth  string   `json:"forward-auth"`
	Header       string   `json:"forward-auth-header"`
	Users        []string `json:"allow"`
	AlertUsers   []string `json:"alert"`
}

// DefaultDir is where every command looks for the settings.
const DefaultDir = "/etc/carrel"

// Defaults returns the options that need no flag.
func Defaults() Options {
	return Options{
		DataDir:    "/var/lib/carrel",
		UID:        60768,            // Neither useradd nor systemd hands it out.
		Subnet:     "172.16.76.0/24", // Docker's own pools start above it.
		ACMEServer: "https://acme-v02.api.letsencrypt.org/directory",
		Header:     "X-Forwarded-User",
	}
}

var (
	// plainPath means the same in YAML, in an env file and to Compose.
	plainPath    = regexp.MustCompile(`^(/[\pL\pN _.@+-]+)+$`)
	providerName = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)
	headerName   = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,63}$`)
	// Traefik sets or needs these, so they cannot carry an identity.
	reservedHeader = regexp.MustCompile(`(?i)^(host|cookie|authorization|origin|connection|upgrade|forwarded|x-real-ip|` +
		`(content|sec|transfer)-.*|x-forwarded-(for|host|port|proto|server|prefix|uri|method))$`)
)

// check reports every mistake, and rewrites each value in canonical form. given reports whether a flag was passed
// to this run, as opposed to remembered from an earlier run.
func (o *Options) check(given func(flag string) bool) error {
	problems := []error{
		checkDomain("domain", &o.Domain), checkFolder("data-dir", &o.DataDir), o.checkSubnet(),
		o.checkTLS(given), o.checkLogin(given),
	}
	if o.PreviewDomain != "" {
		o.PreviewDomain = strings.TrimPrefix(o.PreviewDomain, "*.")
		problems = append(problems, checkDomain("preview-domain", &o.PreviewDomain))
	}
	if o.UID < 1 || o.UID >= math.MaxInt32 {
		problems = append(problems, fmt.Errorf("--uid: %d is out of range: use one above 0 that no account has", o.UID))
	}
	for _, text := range slices.Concat([]string{o.ClientID, o.Claim}, o.Users, o.AlertUsers) {
		if !protocol.Printable(text) {
			problems = append(problems, fmt.Errorf("%.80q has a character that cannot be printed", text))
		}
	}
	return errors.Join(problems...)
}

func checkDomain(flag string, domain *string) error {
	if *domain == "" {
		return fmt.Errorf("--%s is needed: the name at which browsers reach Carrel, such as ide.example.com", flag)
	}
	name, err := hostname.Canonical(*domain)
	if err != nil || !strings.Contains(name, ".") || strings.Contains(name, "_") {
		return fmt.Errorf("--%s: %.80q is not a domain: write one like ide.example.com, with no scheme or port, "+
			"and an international one in its xn-- form", flag, *domain)
	}
	*domain = name
	return nil
}

func checkFolder(flag string, path *string) error {
	full, err := filepath.Abs(*path)
	if err != nil || *path == "" || !plainPath.MatchString(full) {
		return fmt.Errorf("--%s: %.200q cannot be used: name a folder below /, with only letters, digits, spaces and _ . @ + - in its path",
			flag, cmp.Or(*path, full))
	}
	*path = full
	return nil
}

func (o *Options) checkSubnet() error {
	subnet, err := netip.ParsePrefix(o.Subnet)
	if err != nil || !subnet.Addr().Is4() || !subnet.Addr().IsPrivate() || subnet.Bits() != 24 || subnet != subnet.Masked() {
		return fmt.Errorf("--subnet: %.80q is not a private IPv4 network of 256 addresses: write one like %s", o.Subnet, Defaults().Subnet)
	}
	return nil
}

func (o *Options) checkTLS(given func(string) bool) error {
	switch {
	case o.ACMEDNS == "" && o.Cert == "":
		return errors.New("HTTPS needs a certificate: give --cert and --key, or --acme-dns and --acme-env")
	case o.ACMEDNS != "" && o.Cert != "":
		return errors.New(`--cert and --acme-dns exclude each other: to drop a flag of an earlier run, set it to ""`)
	case o.Cert != "" && o.Key == "":
		return errors.New("--cert needs --key")
	case o.Cert != "":
		return refuseIneffective(given, "acme-dns", map[string]string{
			"acme-env": o.ACMEEnv, "acme-email": o.ACMEEmail, "acme-server": o.ACMEServer, "acme-ca": o.ACMECA,
		})
	case !providerName.MatchString(o.ACMEDNS):
		return fmt.Errorf("--acme-dns: %.80q is not the code of a DNS provider: write one like cloudflare or route53", o.ACMEDNS)
	case o.ACMEEnv == "":
		return errors.New("--acme-dns needs --acme-env, a file with the provider's credentials as NAME=value lines")
	}
	if address, err := mail.ParseAddress(o.ACMEEmail); o.ACMEEmail != "" && (err != nil || address.Address != o.ACMEEmail) {
		return fmt.Errorf("--acme-email: %.80q is not an email address", o.ACMEEmail)
	}
	return errors.Join(checkURL("acme-server", o.ACMEServer, "https"), refuseIneffective(given, "cert", map[string]string{"key": o.Key}))
}

func (o *Options) checkLogin(given func(string) bool) error {
	var problems []error
	if o.Issuer == "" {
		problems = append(problems, refuseIneffective(given, "oidc-issuer", map[string]string{
			"oidc-client-id": o.ClientID, "oidc-client-secret-file": o.ClientSecret, "oidc-claim": o.Claim,
		}))
	} else {
		problems = append(problems, checkURL("oidc-issuer", o.Issuer, "https"))
		if o.ClientID == "" {
			problems = append(problems, errors.New("--oidc-issuer needs --oidc-client-id"))
		}
	}
	if o.ForwardAuth == "" {
		problems = append(problems, refuseIneffective(given, "forward-auth", map[string]string{"forward-auth-header": o.Header}))
	} else {
		problems = append(problems, checkURL("forward-auth", o.ForwardAuth, "https", "http"))
		if !headerName.MatchString(o.Header) || reservedHeader.MatchString(o.Header) {
			problems = append(problems,
				fmt.Errorf("--forward-auth-header: %.80q cannot carry a user's name: use one like Remote-User", o.Header))
		}
	}
	switch {
	case o.Issuer != "" && o.ForwardAuth != "":
		problems = append(problems,
			errors.New(`--oidc-issuer and --forward-auth exclude each other: to drop a flag of an earlier run, set it to ""`))
	case o.Issuer == "" && o.ForwardAuth == "":
		problems = append(problems,
			refuseIneffective(given, "oidc-issuer or --forward-auth", map[string]string{"allow": strings.Join(o.Users, "")}))
	case len(o.Users) == 0:
		problems = append(problems, errors.New("--allow is needed: say who may log in, such as --allow '*@example.com'"))
	}
	return errors.Join(problems...)
}

// refuseIneffective refuses the given flags among values, which would silently do nothing without the flag named
// by missing.
func refuseIneffective(given func(string) bool, missing string, values map[string]string) error {
	var flags []string
	for flag, value := range values {
		if given(flag) && value != "" {
			flags = append(flags, "--"+flag)
		}
	}
	if len(flags) == 0 {
		return nil
	}
	slices.Sort(flags)
	return fmt.Errorf("%s: no effect without --%s", strings.Join(flags, ", "), missing)
}

// checkURL checks an address. Its error does not show the address, which may hold a password.
func checkURL(flag, address string, schemes ...string) error {
	u, err := url.Parse(address)
	if err != nil || !slices.Contains(schemes, u.Scheme) || u.Hostname() == "" || u.User != nil ||
		u.Fragment != "" || !protocol.Printable(address) {
		return fmt.Errorf("--%s needs an %s address with no user or password, such as https://auth.example.com/path",
			flag, strings.Join(schemes, " or "))
	}
	return nil
}
