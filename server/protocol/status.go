package protocol

// MaxPorts bounds the ports of one Status.
const MaxPorts = 256

// WatchStatus opens a channel that carries a Status at once, and then at most
// once a second while it changes.
type WatchStatus struct {
	Channel int `json:"channel" validate:"min=1,max=65535"`
}

// Status is what a sandbox is using. It also answers GET /api/sessions/{id}/status.
type Status struct {
	Channel int `json:"channel"`
	// CPUPercent is 100 for one busy core. It and MemoryMiB are absent where
	// the sandbox cannot see its cgroup.
	CPUPercent *int   `json:"cpuPercent,omitempty" validate:"omitnil,min=0,max=1000000"`
	MemoryMiB  *int64 `json:"memoryMiB,omitempty" validate:"omitnil,min=0"`
	// Ports holds the TCP ports that listen on loopback, lowest first.
	Ports []Port `json:"ports" validate:"max=256,dive"`
}

// Port is a listening port.
type Port struct {
	Port int `json:"port" validate:"min=1,max=65535"`
	// Refusal says why it cannot be previewed, if it cannot.
	Refusal string `json:"refusal,omitempty"`
}

func (WatchStatus) Type() string { return "status:watch" }
func (Status) Type() string      { return "status:update" }
