package link

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// CapJail is a worker's capability.
//
//	JailedCall  ← JailedResult as a result, or protocol.Error if nothing was run
const CapJail = "jail"

// JailHome is a tool's home, and the only place beside the project where it can write.
const JailHome = "/tmp/home"

// Type implements protocol.Message.
func (JailedCall) Type() string { return "jail:run" }

func (JailedCall) route() (string, *JailedResult) { return CapJail, nil }

// Jail is the settings of one call's jail. Nothing in it is secret.
type Jail struct {
	// Programs are the binary, and then its helpers.
	Programs []Pin `json:"programs"`
	// Project is none, read or write.
	Project string `json:"project"`
	// Hosts are enforced by the server.
	Hosts       []string `json:"hosts"`
	TimeoutMS   int64    `json:"timeoutMs"`
	OutputBytes int      `json:"outputBytes"`
	// Optional runs the tool with whatever the kernel can enforce.
	Optional bool `json:"optional"`
}

// Pin is a program, and the hash that it must have.
type Pin struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

// Describe returns the settings as JSON, and the SHA-256 of that.
func (j Jail) Describe() (text, digest string) {
	encoded, _ := json.Marshal(j) // It holds nothing that cannot be.
	sum := sha256.Sum256(encoded)
	return string(encoded), hex.EncodeToString(sum[:])
}

// JailedCall runs one tool, which is killed if the stream ends. It holds credentials, in Env and Files.
type JailedCall struct {
	Jail  Jail     `json:"jail"`
	Argv  []string `json:"argv"`
	Env   []string `json:"env"`
	Stdin string   `json:"stdin"`
	// Files and Links are made in JailHome.
	Files map[string]string `json:"files"`
	Links map[string]string `json:"links"`
}

// JailedResult says what a worker did.
type JailedResult struct {
	// Jail is the digest of the settings that it applied, and Binary the hash that it found.
	Jail   string `json:"jail" validate:"len=64"`
	Binary string `json:"binary" validate:"len=64"`
	// Enforced lists the protections that were in force. Lacking says why each of the others was not.
	Enforced []string `json:"enforced" validate:"max=16,dive,max=64"`
	Lacking  []string `json:"lacking" validate:"max=16,dive,max=300"`
	// ExitCode is 128 and the signal's number for a program that was killed.
	ExitCode int    `json:"exitCode"`
	TimedOut bool   `json:"timedOut"`
	Stdout   Output `json:"stdout"`
	Stderr   Output `json:"stderr"`
	// Clean says that no process and no file is left, so the worker can take another call.
	Clean bool `json:"clean"`
}

// Output is what a program wrote to one stream, up to the limit.
type Output struct {
	Data      []byte `json:"data"`
	Truncated bool   `json:"cut"`
}
