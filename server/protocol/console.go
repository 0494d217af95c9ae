package protocol

// WatchConsole asks for the session's console entries, now and as they come.
type WatchConsole struct {
	// After is the sequence number of the last entry that the client has.
	After int64 `json:"after,omitempty" validate:"min=0"`
}

// ConsoleEntries carries entries of the console.
type ConsoleEntries struct{}

func (WatchConsole) Type() string   { return "console:watch" }
func (ConsoleEntries) Type() string { return "console:entries" }
