package protocol

import "time"

// AgentState is what a session's agent is doing, by its own word.
type AgentState string

// The states of an agent.
const (
	AgentWorking AgentState = "working"
	// AgentWaiting needs an answer from the user.
	AgentWaiting AgentState = "waiting"
	AgentDone    AgentState = "done"
)

// Agent stands for all of a sandbox's agents: waiting if one is, else working if one is.
type Agent struct {
	State   AgentState `json:"state" validate:"oneof=working waiting done"`
	Message string     `json:"message,omitempty" validate:"max=200,printable"`
	Since   time.Time  `json:"since"`
}

// Tier is what an MCP token may do.
type Tier string

// The tiers.
const (
	// TierRead looks, and neither runs nor changes anything.
	TierRead Tier = "read"
	TierFull Tier = "full"
)

// NewMCPToken is the body of POST /api/sessions/{id}/mcp-tokens.
type NewMCPToken struct {
	Name string `json:"name,omitempty" validate:"max=128,printable"`
	Tier Tier   `json:"tier" validate:"oneof=read full"`
	// Minutes is its lifetime: a day by default, and at most 90.
	Minutes int `json:"minutes,omitempty" validate:"min=0,max=129600"`
}

// MCPToken is listed and revoked as an APIToken is.
type MCPToken struct {
	ID        string    `json:"id"`
	Token     string    `json:"token"`
	Tier      Tier      `json:"tier"`
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// MaxOutline bounds PreviewAnswer.Outline, in UTF-16 units.
const MaxOutline = 100_000

// OfferPreview says that this connection has a preview pane, and takes PreviewOrders. Of
// several, the last to offer gets them.
type OfferPreview struct{}

// PreviewAction is what a PreviewOrder asks for.
type PreviewAction string

// The actions on a preview.
const (
	PreviewOpen   PreviewAction = "open"
	PreviewReload PreviewAction = "reload"
	PreviewRead   PreviewAction = "read"
)

// PreviewOrder is an agent's request. It is answered by PreviewAnswer.
type PreviewOrder struct {
	ID     int           `json:"id"`
	Action PreviewAction `json:"action"`
	// Port and Path are for PreviewOpen.
	Port int    `json:"port,omitempty"`
	Path string `json:"path,omitempty"`
}

// PreviewFailure is why a pane could not do as it was asked.
type PreviewFailure string

// The failures of a pane.
const (
	// PreviewEmpty means that it shows no page.
	PreviewEmpty PreviewFailure = "empty"
	// PreviewSilent means that its page has no script of Carrel's, or has yet to load.
	PreviewSilent PreviewFailure = "silent"
)

// PreviewAnswer says where the pane is. All but ID, Failure and Port is the page's own word.
type PreviewAnswer struct {
	ID      int            `json:"id" validate:"min=1"`
	Failure PreviewFailure `json:"failure,omitempty" validate:"omitempty,oneof=empty silent"`
	Port    int            `json:"port,omitempty" validate:"min=0,max=65535"`
	Path    string         `json:"path,omitempty" validate:"max=8192"`
	Title   string         `json:"title,omitempty" validate:"max=256"`
	Status  int            `json:"status,omitempty" validate:"min=0,max=999"`
	// Outline is the visible text and structure, for PreviewRead.
	Outline string `json:"outline,omitempty" validate:"max=100000"`
}

func (OfferPreview) Type() string  { return "preview:offer" }
func (PreviewOrder) Type() string  { return "preview:order" }
func (PreviewAnswer) Type() string { return "preview:answer" }
