//go:build linux

package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/link"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func query(host string, kind dnsmessage.Type) []byte {
	packed, _ := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(host + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	return packed
}

func onlyTestNames(host string) (netip.Addr, bool) { return loopback, strings.HasSuffix(host, ".test") }

func TestANameHasAnIPv4AddressAndNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		host := rapid.StringMatching(`[a-zA-Z0-9]{1,20}\.(test|TEST|other)`).Draw(t, "host")
		kind := rapid.SampledFrom([]dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA, dnsmessage.TypeTXT}).Draw(t, "kind")
		var reply dnsmessage.Message
		err, exists := reply.Unpack(answer(query(host, kind), onlyTestNames)), !strings.HasSuffix(host, "other")
		if err != nil || reply.ID != 7 || reply.Questions[0].Name.String() != host+"." ||
			(reply.RCode == dnsmessage.RCodeSuccess) != exists || (len(reply.Answers) == 1) != (exists && kind == dnsmessage.TypeA) {
			t.Fatalf("got %+v, %v", reply, err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add(query("a.test", dnsmessage.TypeA))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if reply := answer(packet, onlyTestNames); len(reply) > 512 || answer(reply, onlyTestNames) != nil {
			t.Fatalf("the reply %x is too long, or is itself answered", reply)
		}
	})
}

// isolated returns a hostTable that listens only on the ports that rules name.
func isolated(t *testing.T, accepted func(*net.TCPConn, string, uint16)) *hostTable {
	usual := defaultPorts
	defaultPorts = nil
	table := newHostTable(accepted, func(string, uint16) {})
	t.Cleanup(func() {
		table.setRoutes(nil)
		defaultPorts = usual
	})
	return table
}

func TestEachNameListensOnItsOwnAddressWhileARuleNamesThePort(t *testing.T) {
	// A dev server on loopback keeps the same port.
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback.AsSlice()})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	port, hosts := server.Addr().(*net.TCPAddr).AddrPort().Port(), make(chan string, 1)
	table := isolated(t, func(conn *net.TCPConn, host string, _ uint16) {
		hosts <- host
		_ = conn.Close()
	})
	if _, exists := table.lookUp("db"); exists {
		t.Error("a name with no dot and no rule has an address")
	}
	table.setRoutes([]link.Route{{Host: "*.corp.test", Port: port}, {Host: "db", Port: port}})
	for host, want := range map[string]bool{"a.corp.test": true, "b.corp.test": true, "db": true, "corp.test": false} {
		addr, _ := table.lookUp(host)
		conn, err := net.Dial("tcp", netip.AddrPortFrom(addr, port).String())
		if (err == nil) != want || want && <-hosts != host {
			t.Errorf("%s at %s: %v", host, addr, err)
		} else if want {
			_ = conn.Close()
		}
	}
	table.setRoutes(nil)
	if len(table.byHost["db"].listeners) > 0 {
		t.Error("a listener outlasted its rule")
	}
}

func TestOnlyAnAllowedPortThatIsTakenFailsALookUp(t *testing.T) {
	table := isolated(t, nil)
	addr, _ := table.lookUp("db.test")
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: addr.AsSlice()})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	for _, denied := range []bool{true, false} {
		table.setRoutes([]link.Route{{Host: "db.test", Port: server.Addr().(*net.TCPAddr).AddrPort().Port(), Denied: denied}})
		if _, usable := table.lookUp("db.test"); usable != denied {
			t.Errorf("with denied %v, usable is %v", denied, usable)
		}
	}
}

func TestAFloodOfNamesKeepsThoseInUse(t *testing.T) {
	table := isolated(t, nil)
	first, _ := table.lookUp("kept.test")
	for i := range 3 * maxHosts {
		other, _ := table.lookUp(fmt.Sprint("n", i, ".test"))
		if again, _ := table.lookUp("kept.test"); again != first || other == first || len(table.byHost) > maxHosts {
			t.Fatalf("after %d names, %s became %s, and %d are held", i, first, again, len(table.byHost))
		}
	}
}
