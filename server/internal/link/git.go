package link

import "github.com/carrel-dev/carrel/server/protocol"

// CapGit is the capability behind the requests in this file.
const CapGit = "git"

var gitRequests = []protocol.Message{}
