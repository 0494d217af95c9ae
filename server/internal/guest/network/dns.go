package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// ttl is short, in seconds, so that a name in use is looked up often and is not evicted.
const ttl = 5

type lookUp func(host string) (netip.Addr, bool)

// serveDNS answers queries over UDP until the process exits. No answer is long
// enough to need TCP, and no query is forwarded.
func serveDNS(address string, find lookUp) error {
	socket, err := net.ListenPacket("udp4", address)
	if err != nil {
		return fmt.Errorf("serving DNS: %w", err)
	}
	go func() {
		buf := make([]byte, 1500)
		for {
			n, from, _ := socket.ReadFrom(buf)
			if reply := answer(buf[:n], find); reply != nil {
				_, _ = socket.WriteTo(reply, from)
			}
		}
	}()
	return nil
}

// answer returns the reply to a DNS query, or nil if the packet is not a query.
func answer(query []byte, find lookUp) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, Authoritative: true,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil || header.OpCode != 0 {
		reply.RCode = dnsmessage.RCodeFormatError
	} else {
		reply.Questions = []dnsmessage.Question{question}
		host := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
		if question.Type == dnsmessage.TypePTR {
			reply.RCode = dnsmessage.RCodeNameError
		} else if addr, exists := find(host); !exists {
			reply.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: ttl},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			}}
		}
	}
	packed, _ := reply.Pack()
	return packed
}
