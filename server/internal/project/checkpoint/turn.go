package checkpoint

import (
	"context"
	"fmt"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/protocol"
)

// BeginTurn takes the checkpoint before an agent's turn. If that lacks something, the warning says what.
func (s *Service) BeginTurn(ctx context.Context, by identity.Caller, conversation, prompt string) (warning string, err error) {
	turn := record{Checkpoint: protocol.Checkpoint{Cause: protocol.CauseTurn, Label: prompt}, conversation: conversation}
	_, err = s.take(ctx, by, turn, func(d *database, taken record) error {
		var lacking omissions
		err := d.eachSkipped("", taken.root, nil, false, func(path string, e, _ *entry) { lacking.add(path, e) })
		warning = lacking.warning()
		return err
	})
	return warning, err
}

// warning names the first loss, which is source if any is.
func (l *omissions) warning() string {
	var parts []string
	if l.source > 0 {
		parts = append(parts, fmt.Sprintf("%d in the source or .git", l.source))
	}
	if l.ignored > 0 {
		parts = append(parts, fmt.Sprintf("%d that git ignores", l.ignored))
	}
	if len(parts) == 0 {
		return ""
	}
	first := l.first()[0]
	return fmt.Sprintf("This turn's checkpoint lacks %.200q: %s. Files whose changes cannot be undone: %s.",
		first.Path, first.Reason.Why(), strings.Join(parts, ", and "))
}

// EndTurn notes how a conversation's latest turn left the files. A turn ends once, unless the agent was made to go on.
func (s *Service) EndTurn(ctx context.Context, by identity.Caller, conversation string, wentOn bool) error {
	_, err := s.take(ctx, by, record{Checkpoint: protocol.Checkpoint{Cause: protocol.CauseAuto}}, func(d *database, end record) error {
		err := d.exec(`UPDATE checkpoints SET ended_in = ? WHERE (ended_in = '' OR ?) AND seq = (
			SELECT max(seq) FROM checkpoints WHERE cause = 'turn' AND session = ? AND conversation = ?)`, end.ID, wentOn, by.Session, conversation)
		if err != nil {
			return err
		}
		return d.commit()
	})
	return err
}

// endOf returns how a turn left the files. One that never said so lasted until the next turn or
// restore, and with neither it has no root: it reaches to now.
func (d *database) endOf(turn record) (record, error) {
	if turn.Cause != protocol.CauseTurn {
		return record{}, protocol.Errorf(protocol.CodeInvalid, `%s is not the checkpoint of a turn: "carrel checkpoint restore" goes back to it`, turn.ID)
	} else if turn.End != "" {
		return d.record(turn.End)
	}
	found, err := d.records("WHERE seq > ? AND cause IN ('turn', 'restore') ORDER BY seq LIMIT 1", turn.seq)
	return append(found, record{})[0], err
}
