package login

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestOnlyListedUsersAreCovered(t *testing.T) {
	users := Users{"Kim@Example.com", "*@work.example", "root"}
	for _, name := range []string{"kim@example.com", "KIM@EXAMPLE.COM", "a@Work.example", "root"} {
		if !users.Has(name) || !(Users{"*"}).Has(name) || (Users{}).Has(name) {
			t.Errorf("%q is judged wrongly", name)
		}
	}
	for _, name := range []string{
		"", "*", "Root", "kim", "\u212aim@example.com", "a@wor\u212a.example", "kim@example.com ", "@work.example", "work.example",
		"a@sub.work.example", "a@work.example.evil.test", "a@network.example", "a@evil.test@work.example", "a@work.example@evil.test",
	} {
		if users.Has(name) {
			t.Errorf("%q is covered", name)
		}
	}
}

func TestADomainCoversItsOwnAddressesAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part := rapid.SampledFrom([]string{"", "a", "*", "k.test", "K.TEST", "\u212a.test", "a.k.test"})
		parts := rapid.SliceOfN(part, 1, 3).Draw(t, "parts")
		want := len(parts) == 2 && parts[0] != "" && (parts[1] == "k.test" || parts[1] == "K.TEST")
		if name := strings.Join(parts, "@"); (Users{"*@k.test"}).Has(name) != want {
			t.Errorf("%q: want %v", name, want)
		}
	})
}

var (
	proxies  = Proxies{netip.MustParsePrefix("10.0.0.0/24"), netip.MustParsePrefix("fd00::/64")}
	proxy    = netip.MustParseAddr("10.0.0.1")
	stranger = netip.MustParseAddr("192.0.2.1")
)

func TestTheClientIsTheLastHopThatIsNoProxy(t *testing.T) {
	for headers, want := range map[string]string{
		"":                                 "10.0.0.1",
		"192.0.2.9, 192.0.2.1":             "192.0.2.1",
		"192.0.2.9\n192.0.2.1,fd00::1%eth": "192.0.2.1",
		"192.0.2.1:80, ::ffff:10.0.0.2":    "192.0.2.1",
		"[2001:db8::1%zone]:80":            "2001:db8::1",
		"192.0.2.9, unknown":               "10.0.0.1",
		"192.0.2.9, , 10.0.0.2":            "10.0.0.2",
	} {
		if got := proxies.Client(proxy, strings.Split(headers, "\n")); got.String() != want {
			t.Errorf("%q: got %v, want %s", headers, got, want)
		}
	}
}

// choosesAddress reports whether a header from an untrusted client, sent directly or through proxies, changes the address
// that the client is taken to have.
func choosesAddress(header string, hops int) bool {
	added := stranger.String() + strings.Repeat(", 10.0.0.2", hops)
	return proxies.Client(stranger, []string{header}) != stranger || Proxies(nil).Client(proxy, []string{header}) != proxy ||
		proxies.Client(proxy, []string{header + ", " + added}) != stranger || proxies.Client(proxy, []string{header, added}) != stranger
}

func TestAClientCannotChooseItsAddress(t *testing.T) {
	hop := rapid.OneOf(rapid.SampledFrom([]string{"10.0.0.1", "fd00::1", "192.0.2.9", "[::1]:1", "::1%"}), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		if choosesAddress(strings.Join(rapid.SliceOf(hop).Draw(t, "claimed"), ","), rapid.IntRange(0, 3).Draw(t, "hops")) {
			t.Error("the claim was believed")
		}
	})
}

func FuzzForwardedFor(f *testing.F) {
	f.Add("192.0.2.9, [fd00::1%a]:80,::ffff:10.0.0.1")
	f.Fuzz(func(t *testing.T, header string) {
		if got := proxies.Client(proxy, []string{header}); !got.IsValid() || got.Zone() != "" || got.Is4In6() || choosesAddress(header, 1) {
			t.Errorf("got %v", got)
		}
	})
}
