package usage

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	stateListen = "0A"
	// maxSockets bounds the lines read of one table. Linux lists listeners first.
	maxSockets = 8192
)

// listeningPorts returns the lowest ports that a dial of 127.0.0.1 or ::1 would reach.
func listeningPorts(procNet string) []protocol.Port {
	var numbers []int
	for _, table := range []string{"tcp", "tcp6"} {
		if file, err := os.Open(filepath.Join(procNet, table)); err == nil {
			numbers = append(numbers, parseListeners(file)...)
			_ = file.Close()
		}
	}
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)
	ports := make([]protocol.Port, min(len(numbers), protocol.MaxPorts))
	for i := range ports {
		ports[i].Port = numbers[i]
	}
	return ports
}

// parseListeners reads a table in the form of /proc/net/tcp.
func parseListeners(table io.Reader) (ports []int) {
	lines := bufio.NewScanner(table)
	for n := 0; n < maxSockets && lines.Scan(); n++ {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != stateListen {
			continue
		}
		local := parseEndpoint(fields[1])
		addr := local.Addr().Unmap()
		if local.Port() != 0 && (addr.IsUnspecified() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || addr == netip.IPv6Loopback()) {
			ports = append(ports, int(local.Port()))
		}
	}
	return ports
}

// parseEndpoint reads ADDRESS:PORT in hex, where the address is 32-bit words
// that the kernel printed as numbers. It gives the zero value for anything else.
func parseEndpoint(text string) netip.AddrPort {
	address, portText, _ := strings.Cut(text, ":")
	port, portErr := strconv.ParseUint(portText, 16, 16)
	raw, err := hex.DecodeString(address)
	if err != nil || portErr != nil || len(raw) != 4 && len(raw) != 16 {
		return netip.AddrPort{}
	}
	for word := range slices.Chunk(raw, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, _ := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(addr, uint16(port))
}
