package link

import "github.com/carrel-dev/carrel/server/protocol"

// CapFiles is the capability behind the requests in this file.
const CapFiles = "files"

var fileRequests = []protocol.Message{protocol.WatchFiles{}, protocol.RewatchFiles{}}
