package protocol

import "time"

// Sizes, in bytes unless the name says otherwise.
const (
	// MaxAuthMessage bounds the first message, which is read before authentication.
	MaxAuthMessage = 8 << 10
	// MaxControlMessage bounds every later JSON message and HTTP body.
	MaxControlMessage = 1 << 20
	// MaxDepth bounds the nesting of JSON.
	MaxDepth = 8
	// MaxPayload bounds the payload of one binary frame.
	MaxPayload = 64 << 10

	// OutputWindow is how much output a channel sends ahead of its Ack.
	OutputWindow = 256 << 10
	// InputWindow is how much input a client may send ahead of InputAck.
	// More is not lost, but holds up the whole connection until it is read.
	InputWindow = 256 << 10
	// AckEvery is how much either side consumes before it acknowledges.
	AckEvery = 32 << 10

	// MaxTerminals bounds the terminals of a sandbox.
	MaxTerminals = 32
	// MaxChannels bounds the open channels of a connection.
	MaxChannels = 64
	// MaxCols and MaxRows bound a terminal's size.
	MaxCols = 1000
	MaxRows = 500
	// ScrollbackLines is how much history a restored terminal has.
	ScrollbackLines = 5000
)

// Times.
const (
	// AuthTimeout is how long a new connection has to send Auth.
	AuthTimeout = 5 * time.Second
	// TokenLifetime is the longest time from a session token's iat to its exp.
	TokenLifetime = 4 * time.Hour
	// HeartbeatInterval is the time between the server's heartbeats.
	HeartbeatInterval = 15 * time.Second
	// SilenceTimeout is how long either side waits for any frame at all.
	SilenceTimeout = 3 * HeartbeatInterval
)

// The reasons that accompany close code 1008.
const (
	CloseAuthRequired = "Authentication required"
	CloseTokenExpired = "Token expired"
	CloseInvalidToken = "Invalid token"
	CloseAccessDenied = "Access denied"
)
