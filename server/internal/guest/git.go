//go:build linux

package guest

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/guest/git"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (g *Guest) gitRoutes(routes map[string]handler) {
	repo := git.New(git.Options{Processes: g.processes, Dir: g.options.Workspace, Env: g.env})
	resulting(routes, func(ctx context.Context, _ *link.GitStatus) (any, error) { return repo.Status(ctx) })
	resulting(routes, func(ctx context.Context, r *link.GitDiff) (any, error) {
		return repo.Diff(ctx, r.Path, r.From, r.Staged)
	})
	resulting(routes, func(ctx context.Context, r *link.GitCommit) (any, error) { return repo.Commit(ctx, r.Message) })
	resulting(routes, func(ctx context.Context, r *link.GitCommitAll) (any, error) { return repo.CommitAll(ctx, r.Message) })
	resulting(routes, func(context.Context, *link.GitStopCommit) (any, error) {
		repo.StopCommits()
		return nil, nil
	})
	resulting(routes, func(ctx context.Context, r *link.GitClone) (any, error) { return nil, repo.Clone(ctx, r.URL) })
	resulting(routes, func(ctx context.Context, _ *link.GitInit) (any, error) { return nil, repo.Init(ctx) })
	resulting(routes, func(ctx context.Context, r *link.GitStage) (any, error) {
		return nil, repo.Stage(ctx, protocol.GitPaths(*r))
	})
	resulting(routes, func(ctx context.Context, r *link.GitUnstage) (any, error) {
		return nil, repo.Unstage(ctx, protocol.GitPaths(*r))
	})
	resulting(routes, func(ctx context.Context, r *link.GitDiscard) (any, error) { return nil, repo.Discard(ctx, r.Changes) })
	resulting(routes, func(ctx context.Context, r *link.GitIdentify) (any, error) {
		return nil, repo.Identify(ctx, r.Name, r.Email)
	})
}
