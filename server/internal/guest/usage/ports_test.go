//go:build linux

package usage

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestTheKernelsOwnTableIsRead(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := int(netip.MustParseAddrPort(listener.Addr().String()).Port())
	if asked, err := netlinkListeners(); !slices.Contains(asked, port) || !slices.Contains(procListeners(), port) {
		t.Errorf("%d is not among both %v (%v) and %v", port, asked, err, procListeners())
	}
}

func TestOnlyListenersThatLoopbackReachesAreListed(t *testing.T) {
	reached := []string{"0.0.0.0", "127.0.0.1", "::", "::1", "::ffff:127.0.0.1"}
	hosts := append([]string{"127.0.0.2", "1.0.0.127", "10.0.0.1", "fe80::1", "1::"}, reached...)
	rapid.Check(t, func(t *rapid.T) {
		var table strings.Builder
		table.WriteString("  sl  local_address rem_address   st tx_queue\n")
		var want []int
		for i := range rapid.IntRange(0, 20).Draw(t, "sockets") {
			host, port := rapid.SampledFrom(hosts).Draw(t, "host"), rapid.IntRange(1, 65535).Draw(t, "port")
			state := rapid.SampledFrom([]string{"0A", "01", "06"}).Draw(t, "state")
			fmt.Fprintf(&table, "%4d: ", i)
			for word := range slices.Chunk(netip.MustParseAddr(host).AsSlice(), 4) {
				fmt.Fprintf(&table, "%08X", binary.NativeEndian.Uint32(word))
			}
			fmt.Fprintf(&table, ":%04X 00000000:0000 %s 00000000:00000000\n", port, state)
			if state == "0A" && slices.Contains(reached, host) {
				want = append(want, port)
			}
		}
		if got := parseListeners(strings.NewReader(table.String())); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v, from\n%s", got, want, &table)
		}
	})
}

func FuzzParseListeners(f *testing.F) {
	f.Add("0: 0100007F:0BB8 00000000:0000 0A\n1: 00:0 0 0A\n2: 00000000:10000 0 0A")
	f.Fuzz(func(t *testing.T, table string) {
		asked, _, _ := parseDiag(nil, []byte(table))
		for _, port := range append(asked, parseListeners(strings.NewReader(table))...) {
			if port < 1 || port > 65535 {
				t.Errorf("port %d", port)
			}
		}
	})
}
