package mcp

import (
	"github.com/carrel-dev/carrel/server/protocol"
)

func checkpointTools() []tool {
	return []tool{
		{
			name: "create_checkpoint", effect: additive, register: handler(createCheckpoint),
			description: "Save the project's files as they are now, .git and ignored files included, so that the user can go back. " +
				"Use it before a risky step. Only the user can restore a checkpoint.",
		},
		{
			name: "list_checkpoints", effect: readOnly, register: handler(listCheckpoints),
			description: "List the project's checkpoints, newest first.",
		},
	}
}

type newCheckpoint struct {
	Label string `json:"label,omitempty" jsonschema:"what the user should know it by"`
}

func createCheckpoint(c call, in newCheckpoint) (protocol.Checkpoint, error) {
	return c.Checkpoints.Take(c.ctx, c.caller, protocol.CauseAgent, protocol.Clip(in.Label, protocol.MaxLabel))
}

type checkpointQuery struct {
	Before string `json:"before,omitempty" jsonschema:"only those older than the checkpoint with this id"`
}

type checkpointList struct {
	Checkpoints []protocol.Checkpoint `json:"checkpoints"`
	More        bool                  `json:"more"`
}

func listCheckpoints(c call, q checkpointQuery) (checkpointList, error) {
	timeline, err := c.Checkpoints.Timeline(c.ctx, c.session.Project.ID, q.Before, 20)
	for i := range timeline.Checkpoints {
		listed := &timeline.Checkpoints[i]
		listed.Label = protocol.Clip(listed.Label, 200)
		if listed.Restore != nil {
			listed.Restore.Paths = nil
		}
	}
	return checkpointList{timeline.Checkpoints, timeline.More}, err
}
