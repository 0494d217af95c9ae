//go:build linux

package cli

import (
	"encoding/json"
	"flag"
	"fmt"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// exitError sets the exit status of a command that has already printed its result.
type exitError int

func (e exitError) Error() string { return fmt.Sprint("exit status ", int(e)) }

// gateway implements "carrel tool".
func (sh Shell) gateway(args []string) error {
	flags := flag.NewFlagSet("carrel tool", flag.ContinueOnError)
	asJSON := flags.Bool("json", false, "print JSON")
	dryRun := flags.Bool("dry-run", false, "show the command and the verdict, and run nothing")
	wait := flags.Duration("wait", -1, "how long to wait for the user's approval, in place of the operator's tools.wait")
	var input map[string]any
	flags.Func("input", "the input as a `JSON` object", func(text string) error { return json.Unmarshal([]byte(text), &input) })
	args, err := sh.parse(flags, args)
	request := map[string]any{}
	switch {
	case err != nil:
		return err
	case len(args) == 1 && args[0] == "ls":
		var list protocol.Tools
		err := sh.callAndDecode(*asJSON, link.GatewayCall, request, &list)
		if err == nil && !*asJSON {
			list.Print(sh.Out, sh.Err)
		}
		return err
	case len(args) > 1 && args[0] == "run":
		request["tool"], request["words"], request["input"], request["dryRun"] = args[1], args[2:], input, *dryRun
	case len(args) == 2 && args[0] == "result":
		request["id"] = args[1]
	default:
		return errUsage
	}
	if input == nil {
		delete(request, "input")
	}
	if *wait >= 0 {
		request["waitSeconds"] = int(wait.Seconds())
	}
	result := protocol.ToolResult{Outcome: protocol.OutcomeRefused}
	if err := sh.callAndDecode(*asJSON, link.GatewayCall, request, &result); err != nil {
		fmt.Fprintln(sh.Err, "carrel:", protocol.Plain(err.Error()))
	} else if !*asJSON {
		result.Print(sh.Out, sh.Err)
	}
	return exitError(result.ExitStatus())
}
