//go:build linux

package usage

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// The layout of inet_diag_req_v2 and inet_diag_msg, from sock_diag(7).
const (
	diagRequestSize = 56
	diagStatesAt    = 4
	diagPortAt      = 4
	diagAddressAt   = 8
)

var errNoDiag = errors.New("the kernel does not list sockets over netlink")

// netlinkListeners lists listening ports over netlink. That is far cheaper than /proc/net/tcp,
// each read of which walks the whole host's table of connections.
func netlinkListeners() (ports []int, err error) {
	// The kernel fills each reply during the system call, so a non-blocking socket is enough.
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	buf := make([]byte, 8<<10)
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if err := unix.Sendto(fd, diagRequest(family), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
			return nil, err
		}
		for done := false; !done; {
			n, err := unix.Read(fd, buf)
			if err != nil {
				return nil, err
			}
			ports, done, err = parseDiag(ports, buf[:n])
			if err != nil {
				return nil, err
			}
		}
	}
	return ports, nil
}

func diagRequest(family byte) []byte {
	const size = unix.NLMSG_HDRLEN + diagRequestSize
	header, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{
		Len: size, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	})
	body := [diagRequestSize]byte{family, unix.IPPROTO_TCP}
	binary.NativeEndian.PutUint32(body[diagStatesAt:], 1<<unix.BPF_TCP_LISTEN)
	return append(header, body[:]...)
}

// parseDiag appends the ports in one datagram, and reports whether that datagram was the last.
func parseDiag(ports []int, datagram []byte) (_ []int, done bool, err error) {
	if len(datagram)%unix.NLMSG_ALIGNTO != 0 {
		return nil, false, errNoDiag
	}
	messages, err := syscall.ParseNetlinkMessage(datagram)
	for _, m := range messages {
		if m.Header.Type == unix.NLMSG_DONE && len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) == 0 {
			return ports, true, nil
		}
		if m.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(m.Data) < diagAddressAt+16 {
			return nil, false, errNoDiag
		}
		addr := netip.AddrFrom16([16]byte(m.Data[diagAddressAt:]))
		if m.Data[0] == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(m.Data[diagAddressAt:]))
		}
		if local := netip.AddrPortFrom(addr, binary.BigEndian.Uint16(m.Data[diagPortAt:])); reachable(local) && len(ports) < maxSockets {
			ports = append(ports, int(local.Port()))
		}
	}
	return ports, false, err
}
