package protocol

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
)

// MaxToolInput bounds the JSON of a gateway tool's input.
const MaxToolInput = 64 << 10

// ToolClass is the kind of side effect that a tool has.
type ToolClass string

// The classes.
const (
	ClassReadOnly    ToolClass = "read-only"
	ClassAdditive    ToolClass = "additive"
	ClassMutating    ToolClass = "mutating"
	ClassDestructive ToolClass = "destructive"
)

// ToolClasses lists every ToolClass, least harmful first.
var ToolClasses = []ToolClass{ClassReadOnly, ClassAdditive, ClassMutating, ClassDestructive}

// Tool describes a tool that the gateway can run.
type Tool struct {
	Name        string    `json:"name"`
	Description string    `json:"description"`
	Class       ToolClass `json:"class"`
	// Input is a JSON Schema.
	Input map[string]any `json:"input"`
}

// Tools is the reply to GET /api/sessions/{id}/tools.
type Tools struct {
	Tools []Tool `json:"tools"`
	// Warnings report a refused pack, a bad edit of the policy, or a jail that is optional.
	Warnings []string `json:"warnings,omitempty"`
}

// ToolCall is the body of POST /api/sessions/{id}/tools. It has a Tool, or else an ID.
type ToolCall struct {
	Tool  string         `json:"tool,omitempty"`
	Input map[string]any `json:"input,omitempty"`
	// Words add to Input. Each is NAME=VALUE, and is read as the tool's schema says.
	Words  []string `json:"words,omitempty"`
	DryRun bool     `json:"dryRun,omitempty"`
	// ID asks what became of an earlier call, and runs nothing.
	ID string `json:"id,omitempty" validate:"max=64"`
	// WaitSeconds is how long to wait for an approval, in place of tools.wait.
	WaitSeconds *int `json:"waitSeconds,omitempty" validate:"omitempty,min=0,max=3600"`
}

// ToolOutcome is what became of a call.
type ToolOutcome string

// The outcomes.
const (
	// OutcomeOK and OutcomeFailed are those of a program that ended by itself.
	OutcomeOK      ToolOutcome = "ok"
	OutcomeFailed  ToolOutcome = "failed"
	OutcomeTimeout ToolOutcome = "timeout"
	// OutcomeLost is a call whose worker broke. The program may have run.
	OutcomeLost     ToolOutcome = "lost"
	OutcomeAwaiting ToolOutcome = "awaiting"
	OutcomeDenied   ToolOutcome = "denied"
	OutcomeUnknown  ToolOutcome = "unknown"
	OutcomeInvalid  ToolOutcome = "invalid"
	// OutcomeRefused is a call that the policy allows, and that could not be run safely.
	OutcomeRefused ToolOutcome = "refused"
	// OutcomeAllowed is a dry run of a call that would run at once.
	OutcomeAllowed ToolOutcome = "allowed"
)

// ToolResult is the reply to a ToolCall.
type ToolResult struct {
	// ID identifies the call in its receipts, and is also the id of its approval.
	ID      string      `json:"id"`
	Tool    string      `json:"tool"`
	Outcome ToolOutcome `json:"outcome"`
	Reason  string      `json:"reason"`
	Rule    string      `json:"rule,omitempty"`
	Command string      `json:"command,omitempty"`
	DryRun  bool        `json:"dryRun,omitempty"`
	// ExitCode is the program's.
	ExitCode *int   `json:"exitCode,omitempty"`
	Stdout   string `json:"stdout,omitempty"`
	Stderr   string `json:"stderr,omitempty"`
	// Truncated says that output beyond the tool's limit was dropped.
	Truncated bool     `json:"truncated,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
	// ReceiptMicros is the time that it took to put the receipts on the disk.
	ReceiptMicros int64 `json:"receiptMicros,omitempty"`
}

// ExitStatus returns the exit status of "carrel tool run". It is never the program's own status, which could be
// mistaken for a verdict.
func (r ToolResult) ExitStatus() int {
	switch r.Outcome {
	case OutcomeOK, OutcomeAllowed:
		return 0
	case OutcomeFailed:
		return 1
	case OutcomeUnknown, OutcomeInvalid:
		return 2
	case OutcomeAwaiting:
		return 75
	case OutcomeDenied:
		return 77
	case OutcomeTimeout:
		return 124
	default:
		return 125
	}
}

// Print writes a result for a person, or for the next program in a pipe.
func (r ToolResult) Print(stdout, stderr io.Writer) {
	if r.DryRun && r.Command != "" {
		r.Stdout = r.Command + "\n"
	}
	writeOutput(stdout, r.Stdout)
	writeOutput(stderr, r.Stderr)
	if r.Truncated {
		warn(stderr, "output beyond the tool's limit was dropped")
	}
	warn(stderr, r.Warnings...)
	if r.Outcome != OutcomeOK {
		warn(stderr, r.Reason)
	}
}

// Print writes a table of the tools.
func (t Tools) Print(stdout, stderr io.Writer) {
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TOOL\tCLASS\tDESCRIPTION")
	for _, tool := range t.Tools {
		first, _, _ := strings.Cut(tool.Description, ". ")
		summary := strings.TrimSuffix(strings.Join(strings.Fields(first), " "), ".")
		fmt.Fprintf(table, "%s\t%s\t%s\n", Plain(tool.Name), Plain(string(tool.Class)), Plain(summary))
	}
	_ = table.Flush()
	warn(stderr, t.Warnings...)
	if len(t.Tools) == 0 {
		warn(stderr, `there are no tools yet: the operator adds them with "carrel pack install git"`)
	}
}

func warn(to io.Writer, lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(to, "carrel:", Plain(line))
	}
}

// writeOutput writes a program's output. If the destination is a terminal, control characters other than tabs are
// escaped.
func writeOutput(to io.Writer, text string) {
	if file, ok := to.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 {
			cells := strings.Split(text, "\t")
			for i, cell := range cells {
				cells[i] = Plain(cell)
			}
			text = strings.Join(cells, "\t")
		}
	}
	_, _ = io.WriteString(to, text)
}
