package link

import "github.com/carrel-dev/carrel/server/protocol"

// CapDial is the capability behind the requests in this file.
const CapDial = "dial"

var dialRequests = []protocol.Message{}
